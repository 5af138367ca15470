// Lark grammars. tests/python/test_lark.py compares generated ones with llguidance.

#include <nlohmann/json.hpp>

#include "grammar/compose.h"
#include "helpers.h"

namespace lockstep::grammar {
namespace {

/// It has the shape of the grammar that Codex sends for apply_patch.
constexpr std::string_view kPatchGrammar = R"(start: opening edit+ closing
opening: "*** Begin Patch" LF
closing: "*** End Patch" LF?

edit: "*** Add File: " path LF ("+" /(.*)/ LF -> line)+
    | "*** Update File: " path LF (context | ("+" | "-" | " ") /(.*)/ LF)+ ("*** End of File" LF)?
context: ("@@" | "@@ " /(.+)/) LF
path: /(.+)/

%import common.LF
)";
constexpr std::string_view kPatch =
    "*** Begin Patch\n*** Add File: é.c\n+puts(\"a\\n\");\n+\n*** Update File: b\n@@ int a\n-\ta\n"
    "+b\n@@\n a\n*** End of File\n*** End Patch";

std::vector<LanguageCase> lark_languages() {
  return {
      {std::string(kPatchGrammar), {std::string(kPatch)}, {"*** Begin Patch\n*** End Patch"}},
      {"\xef\xbb\xbf// list\r\n\r\n?start: item-1 # one\r\n\r\n  // two\r\n  | (\"b\"\r\n "
       "\"c\")\r\n"
       "!item-1: /a\r\n/x \"\\x41\\u00e9\\\"\"",
       {"aAé\"", "bc"},
       {"a", "b\rc"}},
      {"%llguidance\nstart: \"ab\"i \"x\"..\"z\"~2 [\"!\"]", {"ABxz", "aByy!"}, {"abx", "abXx"}},
      {"%import common.SIGNED_NUMBER -> N\n%import common (C_COMMENT, ESCAPED_STRING)\n"
       "start: N ESCAPED_STRING\n%ignore C_COMMENT",
       {R"(-1.5e3/** / **/"a\"")", R"(.5"")"},
       {R"(/**/1"")", R"(1""/**/)", R"(1/*/"")"}},
      // A lexeme takes all that it can, and never gives any back.
      {"start: /a+/ \"ab\" | \"c\"", {"c"}, {"aab"}},
      {"start: \"a\" \"bc\" | \"abd\"", {"abd"}, {"abc"}},
      {"start: NAME NAME\nNAME: /[a-z]+/\n%ignore \" \"", {"a b", "ab  c"}, {"ab", "a b ", " a b"}},
      // An empty match of the first lexeme lets ignored text come first.
      {"start: /a*/ \"b\" | \"c\"\n%ignore \" \"", {" b", "a b"}, {" c", " ab"}},
      // It decides by whole characters, where llguidance goes by bytes and refuses this text.
      {"start: /é+/ \"è\"", {"ééè"}, {"éé"}},
      {"start: (head \"=\" /[0-9]+/ \">\")* TEXT\nhead[lazy]: TEXT \"<f\"\nTEXT: /(.|\\n)*/",
       {"", "a<f=12>b<", "<f=1><f=2>"},
       {"a<f", "a<fx", "<f=1>x<f=>"}},
      {"start: a \"b\"\na[capture, suffix=\";\"]: /.*/", {";b", "aa;b"}, {"a;;b", "ab"}},
      {"start: a \";\" b\na[stop=\";\"]: /.*/\nb[stop=\"\"]: /.*/", {"a;", "a;;b"}, {"a"}},
      {R"(start: /\p{Greek}\p{sc:Han}\P{Latin}\p{Letter}/)", {"α語1é"}, {"a語1é", "α語aé"}},
      {"start: \"kς\"i /[^s]/i", {"\u212aσx", "KΣx"}, {"kςſ"}},
      {"start: A\nA: /[ab]+/ & ~(/.*/ \"bb\" /.*/)", {"abab"}, {"abba", ""}},
      {R"(start: %regex {"substring_words": "The é_1, b"})", {"", "é_1, ", " b"}, {"he", "Theb"}},
      {"start: \"x\" value (\",\" value)*\nvalue: %json {\"type\": \"array\",\n\"maxItems\": 1,"
       "\"x-guidance\": {\"whitespace_flexible\": false}}\n%ignore \"_\"",
       {"x_[1]_,[[]]"},
       {"x[_]", "x[ ]", "x[1,2]"}},
      {"start: \"a\" %lark { start: \"b\" \"c\"\n%ignore \"-\" } \"d\"\n%ignore \"_\"",
       {"a_b-c_d"},
       {"ab_cd", "abc-d"}},
      {"start: <think> /(.|\\n)*/ </think> \"a\"\n%ignore \" \"",
       {"<think>The 語</think> a"},
       {"<think></think></think>a", "<think>a"}},
      {fmt::format("start: <[{0}-{1}]> <[^{0}]> <[*]>", token_of("<think>"), token_of("</think>")),
       {"</think>ab<think>", "<think></think>,"},
       {"<think><think>a", "a,,"}},
      {"start: e\ne: e \"+\" e | \"1\"", {repeated("1+", 400) + "1"}, {"1+"}},
      {"start: \"a\"\nunused: missing", {"a"}, {}},
  };
}

TEST(Lark, MatchesItsLanguage) {
  for (const LanguageCase& language : lark_languages()) {
    expect_language(*test_compiler().gbnf(language.source), language);
  }
  EXPECT_TRUE(accepts(*test_compiler().gbnf("start: \"a\"\nother: \"b\"", "other"), "b"));
}

/// A call of a tool whose one string is in this grammar.
std::unique_ptr<Constraint> call_with(TextInput input, Notation notation = {}) {
  notation.strings = std::move(input);
  const Json schema = Json::parse(
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})");
  return test_compiler().gbnf("root ::= " + schema_term(schema, notation));
}

TEST(Lark, MasksHoldJustTheTokensThatAreAllowed) {
  std::vector<std::pair<std::unique_ptr<Constraint>, Texts>> cases;
  for (const LanguageCase& language : lark_languages()) {
    cases.emplace_back(test_compiler().gbnf(language.source), language.valid);
  }
  cases.emplace_back(call_with({TextInput::Syntax::lark, std::string(kPatchGrammar)}),
                     Texts{Json{{"input", kPatch}}.dump()});
  for (const auto& [start, texts] : cases) {
    for (const std::string_view text : texts) {
      const std::unique_ptr<Constraint> walker = start->clone();
      for (const Token next :
           test_tokenizer().encode(text.substr(0, 200), {.add_special = false})) {
        const std::vector<std::uint64_t> mask = mask_of(*walker);
        for (Token token = 0; token < static_cast<Token>(test_tokenizer().size()); ++token) {
          ASSERT_EQ(mask_allows(mask, token), walker->allows(token)) << text << ": " << token;
        }
        walker->accept(next);
      }
    }
  }
}

TEST(Lark, ConstrainsAStringInEachSpelling) {
  const TextInput patch{TextInput::Syntax::lark, std::string(kPatchGrammar)};
  const auto json = [](std::string_view input, bool ascii = false) {
    return Json{{"input", input}}.dump(-1, ' ', ascii);
  };
  expect_language(*call_with(patch), {"JSON",
                                      {json(kPatch), json(kPatch, true)},
                                      {json(kPatch.substr(0, 40)), json(kPatch.substr(1)),
                                       fmt::format(R"({{"input":"{}"}})", kPatch)}});

  // The mark that closes a string is not the grammar's, so no lexeme can swallow it.
  const TextInput line{TextInput::Syntax::lark, "start: \"a\" /.*/"};
  expect_language(*call_with(line, {.python = true}),
                  {"Python", {R"({'input': 'a"\''})", json("a'\"")}, {"{'input': 'a''}"}});
  const MemberLayout tags{.before_name = R"("<")", .raw = {{R"(">")", R"("</>")", "\n", "\n"}}};
  expect_language(*call_with(line, {.raw_excludes = {"</>"}, .members = tags}),
                  {"tags", {"<input>\na\"<\n</>"}, {"<input>\nb\n</>", "<input>\na</>\n</>"}});
  expect_language(*call_with(line, {.string_delimiter = R"("~")", .raw_excludes = {"~"}}),
                  {"delimited", {"{\"input\":~a\"~}"}, {"{\"input\":~a~~}"}});
  expect_language(*call_with({TextInput::Syntax::regex, R"(^\d+\n/$)"}),
                  {"regex", {json("1٣\n/")}, {json("1\n"), json("a\n/")}});

  check_text_input(patch);
  for (const std::string_view term : {"<think>", "%json {}"}) {
    const TextInput input{TextInput::Syntax::lark, fmt::format("start: {}", term)};
    EXPECT_TRUE(
        fails_with([&] { check_text_input(input); }, ErrorKind::unsupported, {"tool's input"}));
  }
}

TEST(Lark, NamesWhatIsWrongAndWhere) {
  using enum ErrorKind;
  const std::vector<RefusalCase> cases{
      {"start: \"é\" b", invalid_argument, "line 1, column 12 of the grammar: 'b' is not defined"},
      {"start: a\r\n\r\na: /b(?=c)/", unsupported, "line 3, column 6 of the grammar: lookaround"},
      {"root: \"a\"", invalid_argument, "no rule named 'start'"},
      {"start: \"a\"\nstart: \"b\"", invalid_argument, "'start' is defined twice"},
      {"start: (\"a\"", invalid_argument, "')'"},
      {"start: \"a\")", invalid_argument, "column 11"},
      {"start: \"a\nb: \"b\"", invalid_argument, "a closing \""},
      {"start: \"\\q\"", invalid_argument, "column 8"},
      {"start: \"\xff\"", invalid_argument, "UTF-8"},
      {"start: \"b\"..\"a\"", invalid_argument, "in order"},
      {"start: \"a\"~3..2", invalid_argument, "in order"},
      {"start: A\nA: \"a\" A?", invalid_argument, "made of itself"},
      {"start: A\nA: start", invalid_argument, "is a rule"},
      {"start: A\nA: <think>", invalid_argument, "special token"},
      {"start: \"a\" & \"b\"", invalid_argument, "'&'"},
      {"start: <nothing>", invalid_argument, "vocabulary"},
      {"start: <[9999]>", invalid_argument, "token ids"},
      {"start: \"a\" start", invalid_argument, "no output can satisfy"},
      {"start: /[a/", invalid_argument, "class"},
      {"start: /*/", invalid_argument, "something to repeat"},
      {"start: /\\e/", invalid_argument, "escape"},
      {"start: %regex {}", invalid_argument, "substring_chunks"},
      {"%import common.NOPE", invalid_argument, "NOPE"},
      {"start: /a\\b/", unsupported, "word boundary"},
      {"start: /(a)\\1/", unsupported, "back reference"},
      {"start: /a^b/", unsupported, "anchor"},
      {"start: /\\p{Nope}/", unsupported, "'Nope'"},
      {"start: /(?-u:.)/", unsupported, "not ASCII"},
      {"start: <[^1,2]>", unsupported, "negated list"},
      {"start: @other", unsupported, "another grammar"},
      {"start.2: \"a\"", unsupported, "priority"},
      {"start: pair{\"a\"}", unsupported, "template"},
      {"start: set::0", unsupported, "parametric"},
      {"start[max_tokens=3]: /.*/", unsupported, "max_tokens"},
      {"start[temperature=0.5]: /.*/", unsupported, "temperature"},
      {"start: a \"b\"\na[stop=\";\"]: /.*/", unsupported, "use suffix"},
      {"%import python.NAME", unsupported, "import"},
      {"%declare A", unsupported, "%declare"},
      {R"(%llguidance {"allow_invalid_utf8": true})", unsupported, "allow_invalid_utf8"},
      {R"(%llguidance {"speed": 2})", unsupported, "speed"},
      {R"(start: %json {"x-guidance": {"key_separator": "="}})", unsupported, "key_separator"},
      {"start: " + repeated("(", 3000), limit_exceeded, "nests"},
      {"start: /" + repeated("(", 3000) + "/", limit_exceeded, "nests"},
      {"start: /" + repeated("[", 3000) + "/", limit_exceeded, "nests"},
      {repeated("start: %lark {", 3000), limit_exceeded, "nests"},
      {"start: \"" + std::string(16 << 20, 'a') + "\"", limit_exceeded, "the limit is"},
  };
  for (const RefusalCase& bad : cases) {
    EXPECT_TRUE(fails_with([&] { test_compiler().gbnf(bad.source); }, bad.kind, {bad.named}))
        << bad.source.substr(0, 80);
  }
}

TEST(Lark, TakesLongChainsAndLongDocuments) {
  std::string rules = "start: r0\n";
  std::string terminals = "start: T0\n";
  std::string document;
  for (int i = 0; i < 5000; ++i) {
    rules += fmt::format("r{}: r{}\n", i, i + 1);
    terminals += fmt::format("T{}: T{}\n", i, i + 1);
    document += fmt::format("{} ", i);
  }
  EXPECT_TRUE(accepts(*test_compiler().gbnf(rules + "r5000: \"a\""), "a"));
  EXPECT_TRUE(fails_with([&] { test_compiler().gbnf(terminals + "T5000: \"a\""); },
                         ErrorKind::limit_exceeded, {"nests more than 512"}));
  const std::string quote = "start: %regex " + Json{{"substring_words", document}}.dump();
  expect_language(*test_compiler().gbnf(quote), {"", {"4097 4098 "}, {"4097 4099", "097"}});
}

TEST(Lark, YieldsToAnEngineOfTheSameName) {
  Compiler compiler(test_tokenizer());
  const Params params{.grammar = "%llguidance {}\nstart: \"a\""};
  EXPECT_FALSE(compiler.uses_added_engine(params));
  EXPECT_TRUE(accepts(*compiler.for_request(params), "a"));
  compiler.add_engine("llguidance", [](std::string_view) { return test_compiler().regex("b"); });
  EXPECT_TRUE(compiler.uses_added_engine(params));
  EXPECT_TRUE(accepts(*compiler.for_request(params), "b"));
}

}  // namespace
}  // namespace lockstep::grammar
