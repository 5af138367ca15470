// Conversations that an agent or a chat page sends, under templates that are particular about them.

#include "base/log.h"
#include "base/strings.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

Message calling(std::vector<ToolCall> calls, std::string content = "") {
  return {.role = "assistant", .content = std::move(content), .tool_calls = std::move(calls)};
}

Message result_of(std::string id, std::string content) {
  return {.role = "tool", .content = std::move(content), .tool_call_id = std::move(id)};
}

/// Prints each turn as `role(content)`, and each call as `<tool_call>`, after running `checks`.
std::string listing_template(std::string_view checks = "") {
  return std::string(checks) +
         "{% for t in tools or [] %}{{ t.function.name }};{% endfor %}"
         "{% for m in messages %}{{ m.role[0] }}({{ m.content }}"
         "{% for c in m.tool_calls or [] %}<tool_call>{\"name\": \"{{ c.function.name }}\", "
         "\"arguments\": {{ c.function.arguments | tojson }}}</tool_call>{% endfor %}){% endfor %}";
}

std::string listed_call(const std::string& name, const std::string& arguments = "{}") {
  return R"(<tool_call>{"name": ")" + name + R"(", "arguments": )" + arguments + "}</tool_call>";
}

/// It opens the thinking itself, and gives a finished turn a block even if that is empty.
constexpr std::string_view kAlwaysThinks =
    "{% for m in messages %}[{{ m.role[0] }}]{% if m.role == 'assistant' %}"
    "<think>\n{{ m.reasoning_content | trim }}\n</think>\n\n{% endif %}{{ m.content | trim }};"
    "{% endfor %}{% if add_generation_prompt %}[a]<think>\n"
    "{{ '\n</think>\n\n' if enable_thinking is false }}{% endif %}";

TEST(Prefill, IsLaidOutAsTheTemplateWritesATurn) {
  struct Case {
    Message prefill;
    std::string ending;
    Reply reply;  // After the model has written "!".
  };
  const Case cases[] = {
      {{"assistant", "Leek, "}, "<think>\n\n</think>\n\nLeek, ", {"Leek, !"}},
      {{"assistant", "It is", "Easy."}, "<think>\nEasy.\n</think>\n\nIt is", {"It is!", "Easy."}},
      {{"assistant", "<think>Easy.</think>It is"},
       "<think>\nEasy.\n</think>\n\nIt is",
       {"It is!", "Easy."}},
      {{"assistant", "Easy.\n</think>\nIt is"},
       "<think>\nEasy.\n</think>\n\nIt is",
       {"It is!", "Easy."}},
      {{"assistant", "", "So"}, "<think>\nSo", {"", "So!"}},
      {{"assistant", "<think>\nSo"}, "<think>\nSo", {"", "So!"}},
      {{"assistant", "<think>"}, "<think>\n", {"", "!"}},
      {{"assistant", ""}, "<think>\n", {"", "!"}}};
  const TestChat chat(kAlwaysThinks);
  for (const auto& [prefill, ending, reply] : cases) {
    SCOPED_TRACE(prefill.content);
    const Prompt prompt = chat.prepare({{"user", "Hi"}, prefill});
    EXPECT_EQ(prompt.text, "[u]Hi;[a]" + ending);
    EXPECT_TRUE(chat.parse(prompt, "!") == reply);
    EXPECT_TRUE(chat.accepts(chat.prepare({{"user", "Hi"}, prefill}, {.tools = kTools}), "!"));
  }
}

TEST(Prefill, ClosesABlockThatTheTemplateLeavesOpen) {
  const char* sources[] = {
      "{# </think> #}{% for m in messages %}{{ '<think>' if m.role == 'assistant' }}"
      "{{ m.content }}{% endfor %}{{ '<think>' if add_generation_prompt }}",
      "{# </think> #}{{ messages[0].content }}<think>"};
  for (const char* source : sources) {
    const TestChat chat(source);
    const Prompt prompt = chat.prepare({{"user", "Hi"}, {"assistant", "[1,"}}, {},
                                       {.json_schema = R"({"const": [1, 2]})"});
    EXPECT_EQ(prompt.text, "Hi<think></think>[1,");
    EXPECT_TRUE(chat.accepts(prompt, "2]"));
    EXPECT_EQ(chat.parse(prompt, "2]").content, "[1,2]");
  }
}

TEST(Prefill, ThinkingThatCannotBeContinuedIsLeftOutWithAWarning) {
  const WarningCollector collector;
  EXPECT_EQ(TestChat(kAlwaysThinks)
                .prepare({{"user", "Hi"}, {"assistant", "", "So"}}, {.enable_thinking = false})
                .text,
            "[u]Hi;[a]<think>\n\n</think>\n\n");
  EXPECT_TRUE(contains(collector.warnings().at(0), "thinking is off"));
}

TEST(Prefill, SeveralLastMessagesAreOneTurnAndADemandedCallFollows) {
  const TestChat chat(kChatMl);
  const std::vector<Message> messages = {
      {"user", "Hi"}, {"assistant", "One."}, {"assistant", "Two."}};
  EXPECT_TRUE(
      chat.prepare(messages).text.ends_with("Hi<|im_end|>\n<|im_start|>assistant\nOne.\n\nTwo."));
  expect_calls(chat, chat.prepare(messages, {kTools, ToolChoice::required}), listed_call("ping"),
               std::span(kCalls).last(1), "One.\n\nTwo.");
}

TEST(Turns, AreRearrangedOnlyForATemplateThatRefusesThem) {
  // As in Mistral's templates, calls and results do not count as turns.
  const TestChat strict(listing_template(
      "{% for m in messages if m.role in ['user', 'assistant'] and not m.tool_calls %}"
      "{% if m.role != loop.cycle('user', 'assistant') or not m.content %}"
      "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}"
      "{% for m in messages %}{% if m.role == 'system' and not loop.first or m.role == 'tool' and "
      "not (m.tool_call_id and messages[loop.index0 - 1].role in ['assistant', 'tool']) %}"
      "{{ raise_exception('not here') }}{% endif %}{% endfor %}"));
  const Message hi = {"user", "Hi"};
  const Message ping = calling({{"1", "ping", "{}"}});
  const std::string pinged = "a(" + listed_call("ping") + ")";
  const std::pair<std::vector<Message>, std::string> cases[] = {
      {{hi, ping, result_of("1", "up"), {"user", "Go"}}, "u(Hi)" + pinged + "t(up)a(OK.)u(Go)"},
      {{hi, ping, {"user", "Stop"}}, "u(Hi)" + pinged + "a(OK.)u(Stop)"},
      {{{"system", "Help"}, hi, {"system", "Be brief"}}, "s(Help)u(Hi\n\nBe brief)"},
      {{hi, {"assistant", "a"}, {"assistant", "b"}, hi}, "u(Hi)a(a\n\nb)u(Hi)"},
      {{{"assistant", "Welcome"}, hi}, "u(...)a(Welcome)u(Hi)"},
      {{hi, {"assistant", ""}, hi}, "u(Hi)a(...)u(Hi)"},
      {{hi, calling({{"", "ping", ""}}), result_of("", "up")}, "u(Hi)" + pinged + "t(up)"},
      {{hi, result_of("9", "up")}, "u(Hi\n\n<tool_response>\nup\n</tool_response>)"}};
  for (const auto& [messages, expected] : cases) EXPECT_EQ(strict.prepare(messages).text, expected);
  EXPECT_EQ(TestChat(listing_template()).prepare({hi, hi}).text, "u(Hi)u(Hi)");
}

TEST(Turns, ATemplateThatShowsOneCallATurnGetsATurnForEach) {
  const TestChat chat(
      listing_template("{% for m in messages if m.tool_calls | length > 1 %}{{ "
                       "raise_exception('one') }}{% endfor %}"));
  const Message both = calling({{"1", "f", "{}"}, {"2", "g", "{}"}}, "So");
  EXPECT_EQ(chat.prepare({{"user", "Hi"}, both, result_of("2", "G"), result_of("1", "F")}).text,
            "u(Hi)a(So" + listed_call("f") + ")t(F)a(" + listed_call("g") + ")t(G)");
}

TEST(Turns, ToolsOrCallsThatBreakATemplateAreWrittenAsText) {
  const TestChat chat(listing_template(
      "{% for t in tools or [] if t.function.name == 'ping' %}{{ t.no.such }}{% endfor %}"
      "{% for m in messages %}{% for c in m.tool_calls or [] if c.function.name == 'odd' %}"
      "{{ c.no.such }}{% endfor %}{% endfor %}"));
  const WarningCollector collector;
  EXPECT_TRUE(chat.ask({.tools = kTools}).text.starts_with("s(You can call these functions"));
  const std::string text =
      chat.prepare({{"user", "Hi"}, calling({{"1", "odd", "{}"}}), result_of("1", "up")}).text;
  EXPECT_TRUE(contains(text, "\"odd\"") && contains(text, "u(<tool_response>\nup")) << text;
  EXPECT_EQ(collector.warnings().size(), 2);
}

TEST(Turns, EarlierArgumentsThatAreNoObjectAreShownAsAnEmptyOne) {
  const TestChat chat(listing_template());
  const std::pair<std::string, std::string> cases[] = {{R"({"text": "Dear)", "{}"},
                                                       {"[]", "{}"},
                                                       {"null", "{}"},
                                                       {std::string(999, '['), "{}"},
                                                       {R"("{\"n\": 1}")", R"({"n": 1})"}};
  for (const auto& [arguments, shown] : cases) {
    const WarningCollector collector;
    EXPECT_EQ(chat.prepare({{"user", "Hi"}, calling({{"1", "f", arguments}})}).text,
              "u(Hi)a(" + listed_call("f", shown) + ")");
    EXPECT_EQ(collector.warnings().size(), shown == "{}" ? 1 : 0);
  }
}

TEST(Turns, TakeTheShapesThatRarerTemplatesNeed) {
  const std::string contents = "{% for m in messages %}[{{ m.content }}]{% endfor %}";
  const std::pair<std::string, std::string> cases[] = {
      {"{% for m in messages if m.role == 'assistant' %}{{ m.reasoning_content + '' }}{% endfor "
       "%}" +
           contents,
       "Hm[a][b][c][d][e]"},
      {"{% for m in messages if m.role == 'assistant' %}{% set m.seen = 1 %}{{ m.seen }}{% endfor "
       "%}" +
           contents,
       "11[a][b][c][d][e]"},
      {"{{ functions + datetime }}" + contents, "[]Jan 01 1970[a][b][c][d][e]"},
      {"{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
       "{% for p in m.content %}({{ p.thinking or p.text }}){% endfor %}{% endif %}{% endfor %}",
       "abc(Hm)(d)e"}};
  const std::vector<Message> messages = {
      {"user", "a"}, {"assistant", "b"}, {"user", "c"}, {"assistant", "d", "Hm"}, {"user", "e"}};
  for (const auto& [source, expected] : cases) {
    EXPECT_EQ(TestChat(source).prepare(messages, {.template_time = 0}).text, expected);
  }
}

TEST(Effort, AStandardLevelThatTheTemplateRefusesBecomesTheNearest) {
  const auto template_for = [](const std::string& name, const std::string& levels) {
    return "{% if " + name + " is defined and " + name + " not in " + levels +
           " %}{{ raise_exception('no such effort') }}{% endif %}[{{ " + name + " }}]";
  };
  const auto ask = [](const TestChat& chat, const std::string& level) {
    return chat.ask({.chat_template_kwargs = dump_json({{"reasoning_effort", level}})}).text;
  };
  const TestChat chat(template_for("reasoning_effort", "['low', 'high', 'own']"));
  const std::pair<const char*, const char*> cases[] = {{"low", "[low]"},
                                                       {"own", "[own]"},
                                                       {"minimal", "[low]"},
                                                       {"medium", "[high]"},
                                                       {"max", "[high]"}};
  for (const auto& [level, expected] : cases) {
    const WarningCollector collector;
    EXPECT_EQ(ask(chat, level), expected);
    EXPECT_EQ(collector.warnings().empty(), contains(expected, level));
  }
  EXPECT_TRUE(testing::fails_with([&] { ask(chat, "loud"); }, ErrorKind::invalid_argument,
                                  {"no such effort"}));
  EXPECT_EQ(ask(TestChat(template_for("reasoning_effort", "[1, 2]")), "high"), "[]");
  EXPECT_EQ(ask(TestChat(template_for("thinking_effort", "['low', 'max']")), "xhigh"), "[max]");
}

}  // namespace
}  // namespace lockstep::chat
