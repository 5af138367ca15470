#include <random>

#include "chat/reply/known_formats.h"
#include "chat/reply/writer.h"
#include "support/public_templates.h"
#include "support/system.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

constexpr std::string_view kThinking = "{# </think> #}{{ messages[-1].content }}";

class EveryFormat : public ::testing::TestWithParam<Tags> {};
INSTANTIATE_TEST_SUITE_P(Reply, EveryFormat, ::testing::Values(Tags::as_text, Tags::as_tokens),
                         [](const auto& one) { return one.index == 0 ? "Text" : "Tokens"; });

TEST_P(EveryFormat, ReadsBackTextAndCallsHoweverTheyAreCut) {
  const TestChat chat(kChatMl, GetParam());
  for (const std::string& name : known_format_names()) {
    SCOPED_TRACE(name);
    const ReplyFormat& format = format_named(name);
    const Prompt prompt = chat.ask({.tools = kTools, .reply_format = name});
    const std::string output = "If a <b, then\n" + first_calls(format, calls_for(format));
    expect_calls(chat, prompt, output, calls_for(format), "If a <b, then");

    const std::vector<Token> tokens = chat.tokens(output);
    const Reply whole = chat.parse(prompt, tokens);
    EXPECT_EQ(whole.tool_calls.front().id != whole.tool_calls.back().id, format.parallel);
    for (std::size_t size = 0; size < tokens.size(); ++size) {
      ReplyParser parser(prompt.syntax);
      const Output start = chat.render(std::span(tokens).first(size));
      parser.push(start.text, start.markers);
      parser.finish(StopReason::token_limit);
      const Reply& cut = parser.reply();
      ASSERT_TRUE((whole.content + "\n ").starts_with(cut.content)) << cut.content;
      for (std::size_t i = 0; i < cut.tool_calls.size(); ++i) {
        ASSERT_EQ(cut.tool_calls[i].name, whole.tool_calls.at(i).name);
        ASSERT_TRUE(whole.tool_calls[i].arguments.starts_with(cut.tool_calls[i].arguments));
      }
    }
  }
}

/// Follows `guide` where the grammar allows it, with a random token now and then: chance alone
/// would never spell a closing tag. Empty if it does not come to an end.
std::vector<Token> stray_from(const TestChat& chat, const Prompt& prompt,
                              const std::vector<Token>& guide, std::mt19937& random) {
  const std::unique_ptr<Constraint> constraint = chat.compiler.for_request(prompt.params);
  std::vector<Token> output;
  for (std::size_t next = 0; !constraint->can_end();) {
    if (next == guide.size()) return {};
    const bool strays = random() % 6 == 0;
    const Token token =
        strays ? static_cast<Token>(random() % chat.tokenizer.size()) : guide[next++];
    if (!constraint->allows(token)) continue;
    constraint->accept(token);
    output.push_back(token);
  }
  return output;
}

TEST_P(EveryFormat, WhateverTheGrammarAllowsParsesToAValidCall) {
  const TestChat chat(kChatMl, GetParam());
  const Json schema = parse_json(kTools[1].parameters, "the schema");
  const Prompt validator = {.params = {.json_schema = kTools[1].parameters}};
  std::mt19937 random(7);
  for (const std::string& name : known_format_names()) {
    const Prompt prompt = chat.ask({kTools, ToolChoice::named, "add", true, name, false});
    const std::vector<Token> guide =
        chat.tokens(write_calls(format_named(name), std::span(kCalls).first(1)).str());
    int finished = 0;
    for (int walk = 0; walk < 400 && finished < 8; ++walk) {
      const std::vector<Token> output = stray_from(chat, prompt, guide, random);
      if (output.empty()) continue;
      ++finished;
      SCOPED_TRACE(chat.render(output).text);
      const Reply reply = chat.parse(prompt, output);
      ASSERT_EQ(reply.tool_calls.size(), 1);
      EXPECT_EQ(reply.content, "");
      const Json arguments = parse_json(reply.tool_calls[0].arguments, "the arguments");
      Json ordered = Json::object();
      for (const auto& property : schema["properties"].items()) {
        if (arguments.contains(property.key())) ordered[property.key()] = arguments[property.key()];
      }
      EXPECT_EQ(ordered.size(), arguments.size());
      EXPECT_TRUE(chat.accepts(validator, dump_json(ordered)));
    }
    EXPECT_EQ(finished, 8) << name;
  }
}

TEST_P(EveryFormat, ToolChoiceIsEnforced) {
  const TestChat chat(kChatMl, GetParam());
  for (const std::string& name : known_format_names()) {
    SCOPED_TRACE(name);
    const auto written = [&](const std::vector<ToolCall>& calls) {
      return write_calls(format_named(name), calls).str();
    };
    const std::string ping = written({kCalls[1]});
    const std::string add = written({kCalls[0]});
    // Which of prose, ping, add and both calls each choice allows.
    const auto allowed = [&](ToolChoice choice, bool parallel = true) {
      const Prompt prompt = chat.ask({kTools, choice, "ping", parallel, name});
      std::string result;
      for (const std::string& output : {std::string("Hi"), ping, add, written(kCalls)}) {
        result += chat.accepts(prompt, output) ? 'y' : '-';
      }
      return result;
    };
    const std::string both = format_named(name).parallel ? "y" : "-";
    EXPECT_EQ(allowed(ToolChoice::automatic), "yyy" + both);
    EXPECT_EQ(allowed(ToolChoice::automatic, false), "yyy-");
    EXPECT_EQ(allowed(ToolChoice::required), "-yy" + both);
    EXPECT_EQ(allowed(ToolChoice::named), "-y--");
    EXPECT_EQ(allowed(ToolChoice::none), "y---");

    const Prompt prompt = chat.ask({kTools, ToolChoice::required, "", true, name});
    for (const ToolCall& wrong :
         std::vector<ToolCall>{{"", "pong", "{}"},
                               {"", "add", "{}"},
                               {"", "ping", R"({"n": 1})"},
                               {"", "add", R"({"text": "", "unit": "K"})"}}) {
      EXPECT_FALSE(chat.accepts(prompt, written({wrong}))) << written({wrong});
      EXPECT_NO_THROW(chat.parse(prompt, written({wrong})));
    }
  }
}

TEST(Reply, AnAgentsConversationRendersUnderEveryRealTemplate) {
  const std::vector<Json> templates = testing::public_templates();
  if (templates.empty()) GTEST_SKIP() << "the public test data is absent";
  const std::vector<Message> messages = {
      {"system", "First rule."},
      {"developer", "Second rule."},
      {"user", "Question?"},
      {.role = "assistant", .tool_calls = {kCalls[0]}},
      {.role = "tool", .content = "The result.", .tool_call_id = kCalls[0].id}};
  for (const Json& entry : templates) {
    SCOPED_TRACE(entry["name"].get<std::string>());
    const TestChat chat(entry["template"].get<std::string>());
    const std::string text = chat.prepare(messages, {.tools = kTools}).text;
    for (const Message& message : messages) EXPECT_NE(text.find(message.content), text.npos);
    EXPECT_NE(text.find("-12"), text.npos);
  }
}

TEST_P(EveryFormat, ASchemaHoldsUnderEveryRealTemplate) {
  const std::vector<Json> templates = testing::public_templates();
  if (templates.empty()) GTEST_SKIP() << "the public test data is absent";
  for (const Json& entry : templates) {
    SCOPED_TRACE(entry["name"].get<std::string>());
    const TestChat chat(entry["template"].get<std::string>(), GetParam());
    const Prompt prompt = chat.ask({}, {.json_schema = R"({"const": {"k": 41}})"});
    const ReplyFormat format = format_from_text(prompt.layout.format);
    const std::string& opening = prompt.layout.opening;
    const std::string thought = opening.empty() ? ""
                                : opening == format.lead
                                    ? format.content_starts.at(0).substr(opening.size())
                                    : "Hm." + prompt.params.reasoning_budget_end_tags->at(0);
    EXPECT_TRUE(chat.accepts(prompt, thought + R"({"k": 41})"));
    EXPECT_FALSE(chat.accepts(prompt, thought + "Roses are red"));
    EXPECT_EQ(chat.parse(prompt, thought + R"({"k": 41})").content, R"({"k": 41})");
  }
}

TEST(Reply, ReadsCallsAsModelsSpellThem) {
  const TestChat chat(kChatMl);
  const ToolCall call[] = {{"", "add", R"({"text": "it's", "exact": false})"}};
  const std::pair<const char*, const char*> cases[] = {
      {"hermes",
       R"(<tool_call>{"name":"add","arguments":{"exact":false,"text":"it's"}}</tool_call>)"},
      {"qwen-xml",
       "<tool_call>\n<function=add>\n<parameter=exact>\nFalse\n</parameter>\n"
       "<parameter=text>\nit's</parameter>\n</function>\n</tool_call>\n\n"},
      {"lfm2", R"(<|tool_call_start|>[add(text='it\'s',exact=False)]<|tool_call_end|>)"},
      {"gemma", R"(<|tool_call>call:add{exact:false,text:<|"|>it's<|"|>}<tool_call|>)"},
      {"llama-3",
       R"(<|python_tag|>{"type": "function", "name": "add", "parameters": {"text": "it's", "exact": false}})"},
      {"mistral-nemo",
       R"([TOOL_CALLS][{"name": "add", "arguments": {"text": "it's", "exact": false}}])"},
      {"gpt-oss",
       "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
       R"(to=functions.add <|constrain|>json<|message|>{"text":"it's","exact":false})"},
      {R"({"call": "CALL {name} WITH {arguments} END", "parameter": "{key} := {value};"})",
       R"(CALL add WITH text := "it's";exact := false; END)"}};
  for (const auto& [format, output] : cases) {
    expect_calls(chat, chat.ask({.tools = kTools, .reply_format = format}), output, call);
  }
}

TEST_P(EveryFormat, ReadsRepliesWhoseEveryPartHasARecipient) {
  struct Case {
    const char* format;
    std::string thought;
    std::string answer;
    std::string calls;
  };
  const auto muse_call = [](const std::string& name, const std::string& parameters) {
    return " to=" + name + "<|message|><atem:function_calls>\n<atem:invoke name=\"" + name +
           "\">\n" + parameters + "</atem:invoke>\n</atem:function_calls>";
  };
  const Case cases[] = {
      {"muse", " to=self<|message|>Hm.<|eom|><|start|>assistant", " to=user<|message|>Set to=add.",
       muse_call("add", "<atem:parameter name=\"text\">12</atem:parameter>\n") +
           "<|eom|><|start|>assistant" + muse_call("ping", "")},
      {"inkling", "<|message_model|><|content_thinking|>Hm.<|end_message|>",
       "<|message_model|><|content_text|>Set to=add.<|end_message|>",
       R"(<|message_model|>add<|content_invoke_tool_json|>{"name":"add","args":{"text":"12"}})"
       R"(<|end_message|><|message_model|>ping<|content_invoke_tool_json|>{"name":"ping","args":{}})"
       "<|end_message|>"}};
  const TestChat chat(kChatMl, GetParam());
  const ToolCall calls[] = {{"", "add", R"({"text": "12"})"}, {"", "ping", "{}"}};
  for (const auto& [format, thought, answer, written] : cases) {
    SCOPED_TRACE(format);
    const Prompt prompt = chat.ask({.tools = kTools, .reply_format = format});
    EXPECT_TRUE(chat.accepts(prompt, thought + answer));
    EXPECT_TRUE(chat.parse(prompt, thought + answer) == (Reply{"Set to=add.", "Hm."}));
    expect_calls(chat, prompt, written, calls);
    expect_calls(chat, prompt, thought + written, calls);
    expect_calls(chat, prompt, write_calls(format_named(format), calls).str(), calls);
  }
}

TEST(Reply, APythonStringMayRunOverLines) {
  const TestChat chat(kChatMl);
  const ToolCall call[] = {{"", "add", R"({"text": "a\n\tb"})"}};
  expect_calls(chat, chat.ask({.tools = kTools, .reply_format = "lfm2"}),
               "<|tool_call_start|>[add(text='a\n\tb')]<|tool_call_end|>", call);
}

TEST(Reply, JsonThatNamesNoFunctionIsContent) {
  const TestChat chat(kChatMl);
  const Prompt prompt = chat.ask({.tools = kTools, .reply_format = "llama-3"});
  expect_calls(chat, prompt, R"({"name": "address", "n": 1})", {},
               R"({"name": "address", "n": 1})");
}

TEST(Reply, TheSchemaDecidesTheTypeOfAnUnquotedValue) {
  const TestChat chat(kChatMl);
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {R"({"type": "string"})", "007", R"("007")"},
      {R"({"type": "string"})", "\n  x = 1\n\ty\n", R"("\n  x = 1\n\ty\n")"},
      {R"({"type": "integer"})", "12", "12"},
      {R"({"type": "array"})", "[1,2]", "[1,2]"},
      {R"({"enum": ["1", "null"]})", "1", R"("1")"},
      {R"({"$ref": "#/$defs/text"})", "12", R"("12")"},
      {R"({"anyOf": [{"$ref": "#/$defs/list"}, {"type": "null"}]})", "[1,2]", "[1,2]"},
      {R"({"anyOf": [{"$ref": "#/$defs/text"}, {"type": "null"}]})", "12", R"("12")"},
      {R"({"type": ["string", "null"]})", "None", "null"},
      {R"({"type": ["string", "integer"]})", "12", "12"},
      {R"({"type": ["string", "integer"]})", "1 2", R"("1 2")"},
      {R"({"type": ["string", "integer"]})", "1.5", R"("1.5")"},
      {"{}", "{\"a\": [", R"("{\"a\": [")"}};
  for (const auto& [schema, text, json] : cases) {
    const Tool tool = {"f", "",
                       R"({"$defs": {"text": {"type": "string"}, "list": {"type": "array"}},
                                    "properties": {"v": )" +
                           schema + "}}"};
    const ToolCall call[] = {{"", "f", R"({"v": )" + json + "}"}};
    expect_calls(chat, chat.ask({.tools = {tool}, .reply_format = "qwen-xml"}),
                 "<tool_call>\n<function=f>\n<parameter=v>\n" + text +
                     "\n</parameter>\n</function>\n</tool_call>",
                 call);
  }
}

TEST(Reply, ThePaddingOfAnUnquotedValueCountsForNothing) {
  const TestChat chat(kChatMl);
  const Tool tool = {"f", "", R"({"properties": {"v": {"type": "string", "minLength": 2,
                                                       "maxLength": 2}}})"};
  const Prompt prompt = chat.ask({.tools = {tool}, .reply_format = "qwen-xml"});
  const auto call = [](const std::string& text) {
    return "<tool_call><function=f><parameter=v>" + text + "</parameter></function></tool_call>";
  };
  for (const char* text : {"ab", "\nab", "ab\n", "\nab\n", "\n\nb\n", "\n\n\n\n"}) {
    EXPECT_TRUE(chat.accepts(prompt, call(text))) << text;
  }
  for (const char* text : {"\n\n", "\na", "a\n", "\na\n", "\n\n\n", "\nabc"}) {
    EXPECT_FALSE(chat.accepts(prompt, call(text))) << text;
  }
}

TEST(Reply, ASchemaThatCannotBeEnforcedIsRefusedOnlyInAStrictTool) {
  const TestChat chat(kChatMl);
  Tool tool = {"label", "", R"({"properties": {"tags": {"uniqueItems": true}}})"};
  const ToolCall calls[] = {{"", "label", R"({"tags": [1]})"}};
  const Prompt prompt = chat.ask({.tools = {kTools[0], tool}});
  expect_calls(chat, prompt, first_calls(format_named("generic"), calls), calls);
  tool.strict = true;
  EXPECT_TRUE(testing::fails_with([&] { chat.ask({.tools = {tool}}); }, ErrorKind::unsupported,
                                  {"'label'", "'uniqueItems'"}));
}

TEST(Reply, AControlTokenIsNeverPartOfAConstrainedString) {
  const TestChat chat(kChatMl);
  for (const bool thinks : {false, true}) {
    const Prompt prompt = chat.ask({.reply_format = "mistral", .enable_thinking = thinks},
                                   {.json_schema = R"({"minLength": 1})"});
    EXPECT_FALSE(chat.accepts(prompt, R"("[ARGS]")"));
    EXPECT_TRUE(chat.accepts(prompt, R"("~[ARGS]~")"));
  }
}

TEST(Reasoning, IsTakenApartFromTheContent) {
  const TestChat chat(kThinking);
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"\n<think>\nHm.\n</think>\n\nYes.\n", "Hm.", "Yes.\n"},
      {"<think>a <b ~</think>~ on</think>Yes.", "a <b </think> on", "Yes."},
      {"<think>Hm.</think>Yes.</think>", "Hm.", "Yes."},
      {"<think>Never done", "Never done", ""},
      {" No <think> here <", "", " No <think> here <"},
      {"~<think>~", "", "<think>"}};
  for (const auto& [output, reasoning, content] : cases) {
    const Reply reply = chat.parse(chat.ask(), output);
    EXPECT_EQ(reply.reasoning_content, reasoning) << output;
    EXPECT_EQ(reply.content, content) << output;
  }
  const Reply harmony = chat.parse(
      chat.ask({.reply_format = "gpt-oss"}),
      "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.");
  EXPECT_TRUE(harmony == (Reply{"Yes.", "Hm."}));
}

TEST(Reasoning, TheStartOfATagIsMarkupOnlyIfTheOutputWasCut) {
  const TestChat chat(kOpensThinking, Tags::as_text);
  const std::vector<Token> output = chat.tokens("a </th");
  EXPECT_EQ(chat.parse(chat.ask(), output, StopReason::end_token).reasoning_content, "a </th");
  EXPECT_EQ(chat.parse(chat.ask(), output, StopReason::token_limit).reasoning_content, "a");
}

TEST(Reasoning, CanStayInTheContent) {
  const TestChat chat(kOpensThinking);
  const std::string inline_text = "<think>Hm.\n</think>\nYes.";
  const Output output = chat.render(chat.tokens("Hm.\n</think>\nYes."));
  for (const auto format : {ReasoningFormat::none, ReasoningFormat::deepseek_legacy}) {
    ReplyParser parser(chat.ask({.reasoning_format = format}).syntax);
    EXPECT_EQ(parser.push(output.text, output.markers).content, inline_text);
    EXPECT_TRUE(parser.reply() ==
                (format == ReasoningFormat::none ? Reply{inline_text} : Reply{"Yes.", "Hm."}));
  }
}

TEST_P(EveryFormat, ThinkingIsFreeWhileTheAnswerIsConstrained) {
  const TestChat optional(kThinking, GetParam());
  const TestChat opened(kOpensThinking, GetParam());
  const std::string thought = "Not {json}, nor <tool_call>.</think>\n\n";
  for (const Params& params :
       {Params{.json_schema = R"({"enum": [1]})"}, Params{.regex = "1+"}, Params{.choices = {"1"}},
        Params{.grammar = "root ::= answer\nanswer ::= \"1\""}}) {
    EXPECT_TRUE(optional.accepts(optional.ask({}, params), "1"));
    EXPECT_TRUE(optional.accepts(optional.ask({}, params), "<think>" + thought + "1"));
    const Prompt prompt = opened.ask({.tools = kTools}, params);
    expect_calls(opened, prompt, thought + "1", {}, "1");
    expect_calls(opened, prompt, thought + write_calls(format_named("hermes"), kCalls).str(),
                 kCalls);
    EXPECT_FALSE(opened.accepts(prompt, thought + "2"));
    EXPECT_FALSE(opened.accepts(prompt, "1"));
    EXPECT_FALSE(opened.accepts(opened.ask({.enable_thinking = false}, params), thought + "1"));
  }
  EXPECT_EQ(*opened.ask().params.reasoning_budget_start_tag, "<think>");
  EXPECT_EQ(*opened.ask().params.generation_prompt, "<think>");
}

TEST(Reply, ASchemaTakesInThePrefillAndAUsersGrammarDoesNot) {
  const TestChat chat(kChatMl);
  const std::vector<Message> messages = {{"user", "Hi"}, {"assistant", "[1,"}};
  EXPECT_TRUE(
      chat.accepts(chat.prepare(messages, {}, {.json_schema = R"({"const": [1, 2]})"}), "2]"));
  EXPECT_TRUE(chat.accepts(chat.prepare(messages, {}, {.grammar = R"(root ::= "x")"}), "x"));
}

TEST(Reply, LongRunsNeedLittleStackAndLinearTime) {
  const TestChat chat(kThinking, Tags::as_text);
  const Prompt prompt = chat.ask({.tools = kTools, .reply_format = "qwen-xml"});
  const std::string call = "<tool_call><function=add><parameter=";
  testing::run_on_small_stack([&] {
    for (const std::string_view unit : {"q", "\n", " ", "=", "語", "<", "["}) {
      for (const std::string& before : {std::string(), std::string("<think>"), call + "text>"}) {
        ReplyParser parser(prompt.syntax);
        parser.push(before + ".", {});
        std::string run;
        for (int i = 0; i < 100; ++i) run += unit;
        for (int i = 0; i < 3000; ++i) parser.push(run, {});
        parser.push(".", {});
        const Reply& reply = parser.reply();
        const std::string& text = before.empty()             ? reply.content
                                  : reply.tool_calls.empty() ? reply.reasoning_content
                                                             : reply.tool_calls[0].arguments;
        EXPECT_GT(text.size(), 300'000 * unit.size());
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::chat
