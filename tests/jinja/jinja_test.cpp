#include <gtest/gtest.h>

#include "formats/json_file.h"
#include "jinja/template.h"
#include "os/file.h"
#include "support/errors.h"
#include "support/public_templates.h"
#include "support/system.h"

namespace lockstep::jinja {
namespace {

using testing::fails_with;

constexpr std::int64_t kReferenceClock = 1768478400;

std::string render(std::string_view source, const Json& context = Json::object(),
                   const Limits& limits = {}) {
  return Template(source).render(context, {.time = kReferenceClock, .limits = limits}).str();
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

// scripts/jinja_reference.py wrote what Jinja2 gives, with null for a failure.
TEST(Jinja, AgreesWithJinja2) {
  const Json context = read_json_file(testing::fixture("jinja/context.json"));
  const auto cases =
      testing::parse_lines(read_file(testing::fixture("jinja/cases.jsonl"), 1 << 20));
  ASSERT_GT(cases.size(), 100);
  for (const Json& one : cases) {
    const std::string source = one[0];
    try {
      const std::string text = render(source, context);
      EXPECT_EQ(dump_json(text), dump_json(one[1])) << source;
    } catch (const Error& error) {
      EXPECT_TRUE(one[1].is_null()) << source << "\n" << error.what();
    }
  }
}

TEST(Jinja, AFilterForWebPagesIsAnErrorThatNamesIt) {
  for (const std::string name :
       {"wordwrap", "striptags", "urlencode", "xmlattr", "truncate", "filesizeformat"}) {
    EXPECT_TRUE(fails_with([&] { render("{{ 'a' | " + name + " }}"); }, ErrorKind::invalid_argument,
                           {"no filter", name}));
  }
}

TEST(Jinja, RendersRealTemplatesAsJinja2Does) {
  const std::vector<Json> templates = testing::public_templates();
  if (templates.empty()) GTEST_SKIP() << "the public test data is absent";
  int count = 0;
  for (const Json& entry : templates) {
    const Template parsed(entry["template"].get<std::string>());
    for (const Json& one : entry["cases"]) {
      EXPECT_EQ(parsed.render(one["context"], {.time = kReferenceClock}).str(),
                one["expected"].get<std::string>())
          << entry["name"];
      ++count;
    }
  }
  EXPECT_GE(count, 275);
}

TEST(Jinja, ReadsATemplateAsAnEditorSavedIt) {
  EXPECT_EQ(render("\xEF\xBB\xBF{% if true %}\r\na\r\n{{ 'b\r\nc' }}\r\n{% endif %}\r\n"),
            "a\nb\nc\n");
  EXPECT_TRUE(fails_with([] { render("caf\xE9"); }, ErrorKind::invalid_file, {"UTF-8"}));
}

TEST(Jinja, ErrorsGiveTheLineAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"a\n{% if x %}", "endif"},
      {"a\n{{ 1 + }}", "expected an expression"},
      {"a\n{{ user.name }}", "user"},
      {"a\n{{ raise_exception('roles must alternate') }}", "roles must alternate"},
      {"a\n{{ 1 | frobnicate }}", "frobnicate"}};
  for (const auto& one : cases) {
    EXPECT_TRUE(fails_with([&] { render(one.first); }, ErrorKind::invalid_argument,
                           {"line 2", one.second}));
  }
}

TEST(Jinja, TheCallersTextStaysMarkedThroughEveryOperation) {
  // Brackets go around the caller's bytes.
  const std::pair<const char*, const char*> cases[] = {
      {"<{{ s }}>", "<[a b]>"},
      {"{{ ('<' + s ~ '>')[1:3] }}|{{ ('<' + s)[::-1] }}", "[a ]|[b a]<"},
      {"{{ (' <' + s + ' ') | trim | upper }}", "<[A B]"},
      {"{{ s.split(' ') | join('-') }}", "[a]-[b]"},
      {"{{ s | replace(' ', '<') }} {{ '<x>'.replace('x', s) }}", "[a]<[b] <[a b]>"},
      {"{{ '<{}>'.format(s) }} {{ '<%s>' % s }}", "<[a b]> <[a b]>"},
      {"{{ d | tojson }} {{ d }}", R"({"[k]": "[v]"} {'[k]': '[v]'})"},
      {"{% macro f(x) %}<{{ x }}{% endmacro %}{% set y %}{{ f(s) }}>{% endset %}{{ y }}",
       "<[a b]>"},
      {"{% for c in s[:1] + '<' %}{{ c }}{% endfor %}{{ s | title | indent(1, true) }}",
       "[a]< [A B]"},
      {"{{ bos_token }}", "<s>"}};
  const Json context = {{"s", "a b"}, {"d", {{"k", "v"}}}, {"bos_token", "<s>"}};
  const RenderOptions options = {
      .trusts = [](std::string_view key, int, std::string_view) { return key == "bos_token"; }};
  for (const auto& [source, expected] : cases) {
    const MarkedText text = Template(source).render(context, options);
    std::string shown = text.str();
    for (auto range = text.caller_ranges().rbegin(); range != text.caller_ranges().rend();
         ++range) {
      shown.insert(range->end, "]").insert(range->begin, "[");
    }
    EXPECT_EQ(shown, expected) << source;
  }
}

TEST(Jinja, StopsAtItsLimits) {
  const Limits limits = {.text_bytes = 1 << 20, .memory_bytes = 4 << 20, .steps = 200'000};
  const std::string grow = "{% set n = namespace(v=[1], s='x') %}{% for i in range(999) %}{% set ";
  const std::string sources[] = {
      "{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}",
      "{{ 'x' * 10 ** 12 }}",
      "{{ [1] * 10 ** 12 }}",
      "{{ 'x'.ljust(10 ** 12) }}",
      "{{ '%999999999999d' % 1 }}",
      "{{ [1] | tojson(indent=10 ** 12) }}",
      "{{ 9 ** 999999999 }}",
      "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
      grow + "n.s = n.s + n.s %}{% endfor %}",
      grow + "n.v = n.v + n.v %}{% endfor %}",
      grow + "n.v = [n.v] %}{% endfor %}",
      grow + "n.v = [n.v, n.v] if i < 60 else n.v %}{% endfor %}{{ n.v }}",
      "{{ " + repeated("(", 100'000) + repeated(")", 100'000) + " }}",
      "{{ " + repeated("-", 100'000) + "1 }}",
      "{{ a" + repeated(".b", 100'000) + " }}",
      repeated("{% if 1 %}", 10'000),
      std::string(kMaxTemplateBytes + 1, 'x')};
  for (const std::string& source : sources) {
    EXPECT_TRUE(
        fails_with([&] { render(source, Json::object(), limits); }, ErrorKind::limit_exceeded, {}))
        << source.substr(0, 140);
  }
}

TEST(Jinja, StopsBeforeASmallStackIsFull) {
  const std::string sources[] = {
      "{% macro f() %}{% call f() %}{% endcall %}{{ caller() }}{% endmacro %}"
      "{% call f() %}{% endcall %}",
      "{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}",
      "{{ " + repeated("(", 999) + "1" + repeated(")", 999) + " }}"};
  testing::run_on_small_stack([&] {
    for (const std::string& source : sources) {
      EXPECT_TRUE(fails_with([&] { render(source); }, ErrorKind::limit_exceeded, {"nests"}));
    }
    EXPECT_EQ(render("{{ (1 + 2) * 3 }}"), "9");
  });
}

TEST(Jinja, PrintsNumbersAlikeOnEverySystem) {
  EXPECT_EQ(render("{% set x = 'inf' | float %}{{ '%f %f' % (x - x, -(x - x)) }}"), "nan nan");
  EXPECT_EQ(render("{{ '%#.2g %#.0f %.1f' % (28.875, 2.5, 0.25) }}"), "29.0 2. 0.2");
  EXPECT_EQ(render("{{ '1e23' | float }} {{ '++1' | float }}"), "1e+23 0.0");
}

TEST(Jinja, BuildsALongTextInLinearSteps) {
  const std::string source =
      "{% set n = namespace(s='', l=[]) %}{% for i in range(5000) %}"
      "{% set n.s = n.s + text %}{% set n.l = n.l + [i] %}{% endfor %}{{ n.s | length }}";
  EXPECT_EQ(render(source, {{"text", std::string(100, 'x')}}, {.steps = 300'000}), "500000");
}

}  // namespace
}  // namespace lockstep::jinja
