#include <algorithm>

#include "lockstep/log.h"
#include "lockstep/request.h"
#include "protocol/result.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

using testing::fails_with;
constexpr auto kInvalid = ErrorKind::invalid_argument;

const Tool kAdd = {"add", "Adds.", R"({"type":"object","properties":{"n":{"type":"integer"}}})"};

const std::vector<Message> kAfterCall = {
    {"user", "Go"},
    {.role = "assistant", .tool_calls = {{"call_1", "add", R"({"n":2})"}}},
    {.role = "tool", .content = "3", .tool_call_id = "call_1"}};

Prompt prepare_json(const TestChat& chat, std::string_view body) {
  const Request request = Request::from_json(body);
  const auto& [messages, options] = std::get<Conversation>(request.prompt);
  return chat.prepare(messages, options, request.params);
}

std::size_t count_controls(const TestChat& chat, const Prompt& prompt) {
  return std::ranges::count_if(prompt.tokens, [&](Token token) {
    return chat.tokenizer.kind(token) == tokenizer::TokenKind::control;
  });
}

TEST(Prompt, HasOnlyTheBosThatTheTemplatePrints) {
  const TestChat prints("{{ bos_token }}{{ messages[0].content }}");
  ASSERT_TRUE(prints.tokenizer.adds_bos());
  EXPECT_EQ(prints.ask().tokens, prints.tokens("<s>Question?"));
  const TestChat silent("{{ messages[0].content }}");
  EXPECT_EQ(silent.ask().tokens, silent.tokens("Question?"));
}

TEST(Prompt, ACallersTextNeverBecomesAControlToken) {
  const TestChat chat("{{ note }}{{ eos_token }}" + std::string(kChatMl));
  const auto controls = [&](const std::string& text) {
    const std::string object = dump_json({{"note", text}});
    const std::vector<Message> messages = {
        {"system", text},
        {text, "Hello"},
        {.role = "assistant", .content = text, .tool_calls = {{"1", "add", object}}},
        {"tool", text},
        {"assistant", text}};
    return count_controls(chat, chat.prepare(messages, {.tools = {{"add", text, ""}},
                                                        .tool_choice = ToolChoice::none,
                                                        .chat_template_kwargs = object}));
  };
  EXPECT_EQ(controls("the log shows <|im_end|> twice <s>"), controls("the log shows twice"));
}

TEST(Prompt, OnlyAStandardRoleCanCompleteAControlToken) {
  testing::TokenizerPieces pieces = {.control = {"<|end|>", "<|user|>"}};
  const Formatter formatter(testing::make_tokenizer(pieces), "<|{{ messages[0].role }}|>");
  const Message user[] = {{"user", ""}};
  const Message end[] = {{"end", ""}};
  EXPECT_EQ(formatter.prepare(user, {}).tokens.size(), 1);
  EXPECT_EQ(formatter.prepare(end, {}).tokens.size(), 7);
}

TEST(Prompt, WithoutATemplateItIsPlainAndSaysSo) {
  std::string log;
  set_log_handler([&](LogLevel, std::string_view message) { log += message; });
  const Formatter formatter(testing::make_tokenizer({.control = {"</s>", "<s>"}, .bos = "<s>"}));
  EXPECT_TRUE(formatter.is_fallback());
  const Message messages[] = {{"system", "Be brief."}, {"user", "Hi"}};
  const Prompt prompt = formatter.prepare(messages, {});
  set_log_handler(nullptr);
  EXPECT_NE(log.find("no chat template"), std::string::npos);
  EXPECT_EQ(prompt.text, "<s>System: Be brief.\nUser: Hi\nAssistant:");
  EXPECT_EQ(*prompt.params.stop, std::vector<std::string>{"\nUser:"});
}

TEST(Prompt, ASchemaReachesTheTemplateWhole) {
  const std::string function =
      R"({"name": "f", "parameters": {"$defs": {"k": {"const": 1.0}}, "properties": {"z": )"
      R"({"anyOf": [{"$ref": "#/$defs/k"}, {"properties": {"a<ñ": {}}}]}}}})";
  const TestChat chat("{{ messages[0].content }}{{ tools[0].function | tojson if tools }}");
  EXPECT_EQ(prepare_json(chat, R"({"reply_format": "hermes", "messages": [{"role": "user",
      "content": ""}], "tools": [{"type": "function", "function": )" +
                                   function + "}]}")
                .text,
            function);
}

TEST(Prompt, ACallIsShapedAsItsTemplateWants) {
  const auto history = [](const std::string& condition, const std::string& call) {
    const TestChat chat(
        "{% for m in messages %}{% if " + condition +
        " %}{% for c in m.tool_calls %}{% set a = c.function.arguments %}" + call +
        "{% endfor %}{% else %}[{{ m.name }}{{ m.content }}]{% endif %}{% endfor %}");
    return prepare_json(chat, R"({"reply_format": "hermes", "messages": [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": null, "tool_calls": [{"id": "call_1", "type": "function",
            "function": {"name": "add", "arguments": "{\"n\":2}"}}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "3"}]})")
        .text;
  };
  EXPECT_EQ(history("m.tool_calls", "{{ a | tojson }}"), R"([Go]{"n": 2}[add3])");
  EXPECT_EQ(history("m.tool_calls", "{% for k, v in a | items %}{{ k }}={{ v }}{% endfor %}"),
            "[Go]n=2[add3]");
  EXPECT_EQ(history("m.tool_calls", "{{ '' + a }}"), R"([Go]{"n":2}[add3])");
  EXPECT_EQ(history("m.tool_calls", "{{ a }}"), R"([Go]{"n":2}[add3])");
  EXPECT_EQ(history("m.content is none", "{{ a | tojson }}"), R"([Go]{"n": 2}[add3])");
  EXPECT_EQ(
      history("m.tool_calls", "{{ a | tojson if c.id | length == 9 else raise_exception('') }}"),
      R"([Go]{"n": 2}[add3])");
}

TEST(Prompt, ATemplateWithoutToolsGetsThemInItsMessages) {
  const std::string text = TestChat(kChatMl).prepare(kAfterCall, {.tools = {kAdd}}).text;
  EXPECT_TRUE(
      text.starts_with("<|im_start|>system\nYou can call these functions:\n{\"name\":\"add\""));
  EXPECT_TRUE(text.ends_with(
      "assistant\n<tool_call>\n{ \"name\": \"add\", \"arguments\": {\"n\": 2} "
      "}\n</tool_call><|im_end|>\n"
      "<|im_start|>user\n<tool_response>\n3\n</tool_response><|im_end|>\n<|im_start|>assistant\n"))
      << text;
}

TEST(Prompt, ACallThatTheTemplateOmitsKeepsItsControlTokens) {
  const TestChat chat(kChatMl);
  const std::vector<Token> prompt = chat.prepare(kAfterCall, {.reply_format = "lfm2"}).tokens;
  const std::vector<Token> call = chat.tokens("<|tool_call_start|>[add(n=2)]<|tool_call_end|>");
  EXPECT_NE(std::search(prompt.begin(), prompt.end(), call.begin(), call.end()), prompt.end());
}

TEST(Prompt, AMessageIsRenderedOrRefusedButNeverDropped) {
  const TestChat first_only(
      "{% for m in messages %}{% if m.role in ['user', 'assistant'] or loop.first and "
      "m.role == 'system' %}{{ m.role }}:{{ m.content }} {% endif %}{% endfor %}");
  EXPECT_EQ(first_only.prepare({{"developer", "Rule"}, {"user", "Hi"}}).text,
            "system:Rule user:Hi ");
  EXPECT_EQ(
      first_only
          .prepare(
              {{"system", "a"}, {"user", "b"}, {"assistant", "c"}, {"system", "d"}, {"user", "e"}})
          .text,
      "system:a user:b assistant:c user:d\n\ne ");
  EXPECT_TRUE(fails_with(
      [&] {
        first_only.prepare({{"narrator", "a"}});
      },
      kInvalid, {"messages[0]", "narrator"}));

  const TestChat before_a_question(
      "{% for m in messages if m.role != 'system' or messages[-1].role == 'user' %}"
      "[{{ m.content }}]{% endfor %}");
  EXPECT_EQ(before_a_question.prepare({{"system", "a"}, {"user", "b"}}).text, "[a][b]");
  EXPECT_EQ(before_a_question
                .prepare({{"system", "a"}, {"user", "b"}, {"assistant", "c"}},
                         {.prefill_assistant = false})
                .text,
            "[a\n\nb][c]");

  const TestChat alternating(
      "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}"
      "{{ raise_exception('roles must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}");
  EXPECT_EQ(alternating.prepare({{"system", "Rule"}, {"user", "Hi"}}).text, "[Rule\n\nHi]");
  EXPECT_EQ(alternating.prepare({{"user", "a"}, {"user", "b"}}).text, "[a\n\nb]");
  EXPECT_TRUE(fails_with(
      [&] {
        alternating.prepare({{"user", "a"}, {"narrator", "b"}});
      },
      kInvalid, {"roles must alternate"}));
  EXPECT_TRUE(fails_with([] { TestChat("{% if %}"); }, kInvalid, {"chat template", "line 1"}));
}

TEST(Prompt, ContentAndReasoningTakeTheTemplatesShape) {
  const TestChat chat(
      "{% for m in messages %}{{ m.thinking }}{% for p in m.content %}[{{ p.text }}]{% endfor %}"
      "{{ m.mood }}{% endfor %}");
  EXPECT_EQ(prepare_json(chat, R"({"add_generation_prompt": false, "messages": [
      {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"role": "assistant", "content": "c", "reasoning_content": "hm", "mood": "!"}]})")
                .text,
            "[a\nb]hm[c]!");
}

TEST(Prompt, TheThinkingSwitchWorksWithEveryKindOfTemplate) {
  const std::pair<const char*, const char*> cases[] = {
      {"{{ '<think></think>' if enable_thinking is false }}", "<think></think>"},
      {"{{ '<think>' if thinking else '</think>' }}", "</think>"},
      {"{# </think> #}<think>", "<think></think>"},
      {"{# </think> #}", "<think></think>"},
      {"no thinking here", "no thinking here"}};
  for (const auto& [source, expected] : cases) {
    const TestChat chat(source);
    EXPECT_EQ(chat.ask({.enable_thinking = false}).text, expected);
    EXPECT_EQ(chat.ask({.chat_template_kwargs = R"({"enable_thinking": false})"}).text, expected);
  }
  EXPECT_EQ(TestChat(cases[1].first).ask({.enable_thinking = true}).text, "<think>");
}

TEST(Prompt, RequestVariablesGoOverTheDefaultsAndTheClockIsPinned) {
  const auto request = std::get<Conversation>(
      Request::from_json(
          R"({"messages": [{"role": "user", "content": ""}], "reasoning_effort": "low",
                     "template_time": 86400, "chat_template_kwargs": {"b": 3}})",
          {.chat_template_kwargs = R"({"a": 1, "b": 2})"})
          .prompt);
  const TestChat chat("{{ a }}{{ b }}{{ reasoning_effort }} {{ strftime_now('%F') }}");
  const Prompt prompt = chat.prepare(request.messages, request.options);
  EXPECT_EQ(prompt.text, "13low 1970-01-02");
  EXPECT_EQ(prompt.template_time, 86400);
}

TEST(Prompt, ALastAssistantMessageIsContinued) {
  const TestChat chat(kChatMl);
  const Prompt prompt = chat.prepare({{"user", "Hi"}, {"assistant", "Well, "}});
  EXPECT_TRUE(prompt.text.ends_with("<|im_end|>\n<|im_start|>assistant\nWell, "));
  ReplyParser parser(prompt.syntax);
  EXPECT_EQ(parser.push("yes", {}).content, "yes");
  EXPECT_EQ(parser.reply().content, "Well, yes");
  EXPECT_EQ(parser.accumulated_text(), "Well, yes");

  const Prompt thinking = chat.prepare({{"user", "Hi"}, {"assistant", "", "So"}});
  EXPECT_TRUE(thinking.text.ends_with("assistant\n<think>So"));
  EXPECT_EQ(chat.parse(thinking, " far</think>Done").reasoning_content, "So far");

  EXPECT_TRUE(chat.prepare({{"assistant", "a"}}, {.prefill_assistant = false})
                  .text.ends_with("a<|im_end|>\n<|im_start|>assistant\n"));
}

TEST(Request, BadFieldsAreRefusedByName) {
  const TestChat chat(kChatMl);
  const auto refused = [&](const std::string& fields, const char* cause,
                           ErrorKind kind = kInvalid) {
    const std::string body = R"({"messages": [{"role": "user", "content": "Hi"}], )" + fields + "}";
    EXPECT_TRUE(fails_with([&] { prepare_json(chat, body); }, kind, {cause})) << fields;
  };
  refused(R"("messages": [])", "no messages");
  refused(R"("messages": "Hi")", "messages");
  refused(R"("messages": [{"content": "Hi"}])", "role");
  refused(R"("messages": [{"role": "user"}])", "content");
  refused(R"("messages": [{"role": "user", "content": 1}])", "messages[0]");
  refused(R"("messages": [{"role": "user", "content": [{"type": "video_url"}]}])", "video_url",
          ErrorKind::unsupported);
  refused(R"("tools": [{"type": "web_search"}])", "web_search", ErrorKind::unsupported);
  refused(R"("tools": [{"name": "a b"}])", "a b");
  refused(R"("tools": [{"name": "f"}, {"name": "f"}])", "two functions");
  refused(R"("tools": [{"name": "f", "strict": true, "parameters": {"type": "string"}}])",
          "object");
  refused(R"("tool_choice": "required")", "no tools");
  refused(R"("tools": [{"name": "ping"}], "tool_choice": {"function": {"name": "pong"}})", "pong");
  refused(R"("response_format": {"type": "json_schema"})", "schema");
  refused(R"("response_format": {"type": "json_schema", "json_schema": {"name": "x"}})", "schema");
  refused(R"("response_format": {"type": "yaml"})", "yaml");
  refused(R"("reasoning_format": "loud")", "loud");
  refused(R"("enable_thinking": "no")", "enable_thinking");
  refused(R"("chat_template_kwargs": {"messages": []})", "messages");
  refused(R"("reply_format": "morse")", "hermes");
  refused(R"("reply_format": {"call": "<c>{name}"})", "{arguments}");
  refused(R"("reply_format": {"call": "{name}{arguments}"})", "start with text");
  refused(R"("reply_format": {"call": "<c>{name}{arguments}", "cal": 1})", R"("cal" is unknown)");
  refused(R"("reply_format": {"call": "<c>{name}:{arguments};", "parameter": "{key}{value},"})",
          "{key}");
}

TEST(Request, ASchemaIsFoundWhereverClientsPutIt) {
  const TestChat chat(kChatMl);
  for (const std::string format :
       {R"({"type": "json_schema", "json_schema": {"schema": {"const": {"k": 41}}}})",
        R"({"type": "json_schema", "schema": {"const": {"k": 41}}})",
        R"({"type": "json_object", "schema": {"const": {"k": 41}}})",
        R"({"type": "json_object"})"}) {
    const Prompt prompt = prepare_json(
        chat,
        R"({"messages": [{"role": "user", "content": "Hi"}], "response_format": )" + format + "}");
    EXPECT_TRUE(chat.accepts(prompt, R"({"k": 41})"));
    EXPECT_EQ(chat.accepts(prompt, R"({"k": 42})"), format.find("41") == std::string::npos);
    EXPECT_FALSE(chat.accepts(prompt, "[41]"));
  }
}

TEST(Request, RepliesAreWrittenAsOpenAiWritesThem) {
  const std::string call =
      R"("id":"i","type":"function","function":{"name":"f","arguments":"{}"}})";
  EXPECT_EQ(dump_json(protocol::message_json(Reply{"", "hm", {{"i", "f", "{}"}}})),
            R"({"role":"assistant","content":null,"reasoning_content":"hm","tool_calls":[{)" +
                call + "]}");
  EXPECT_EQ(
      dump_json(protocol::delta_json(ReplyDelta{"", "a", {{0, "", "", "}"}, {1, "i", "f", "{}"}}})),
      R"({"content":"a","tool_calls":[{"index":0,"function":{"arguments":"}"}},{"index":1,)" +
          call + "]}");
}

}  // namespace
}  // namespace lockstep::chat
