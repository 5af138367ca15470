// Finding a template's format, deriving one that the table lacks, and the habits of models.

#include <algorithm>

#include "base/log.h"
#include "base/strings.h"
#include "chat/reply/known_formats.h"
#include "chat/reply/writer.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

/// A template whose assistant writes `opening`, each `call` with `separator` between, and
/// `closing`. In `call`, `f` is the function's name and `a` its arguments.
std::string template_with_calls(const std::string& opening, const std::string& call,
                                const std::string& separator = "", const std::string& closing = "",
                                const std::string& header = "", const std::string& answer = "") {
  return "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}:"
         "{% if m.tool_calls %}" +
         opening +
         "{% for c in m.tool_calls %}{% set f = c.function.name %}"
         "{% set a = c.function.arguments %}" +
         call + "{% if not loop.last %}" + separator + "{% endif %}{% endfor %}" + closing +
         "{% else %}" + answer +
         "{{ m.content }}{% endif %}</s>{% endfor %}"
         "{% if add_generation_prompt %}<|im_start|>assistant:" +
         header + "{% endif %}";
}

std::string each_argument(const std::string& body) {
  return "{% for k, v in a.items() %}" + body + "{% endfor %}";
}

/// What the model would write for kCalls, after the generation prompt.
std::string rendered_calls(const TestChat& chat, ChatOptions options = {}) {
  options.tools = kTools;
  const std::string prompt = chat.ask(options).text;
  options.add_generation_prompt = false;
  const Message turn = {.role = "assistant", .tool_calls = kCalls};
  const std::string whole = chat.prepare({{"user", "Question?"}, turn}, options).text;
  return whole.substr(prompt.size(),
                      whole.size() - prompt.size() - std::string_view("</s>").size());
}

TEST(Derived, AFormatThatNoTableHasIsReadFromItsTemplate) {
  const std::string raw = "{{ v if v is string else v | tojson }}";
  const std::string object = R"({"tool": "{{ f }}", "input": {{ a | tojson }}})";
  const std::string sources[] = {
      template_with_calls("", "<act>" + object + "</act>", "\n\n"),
      template_with_calls("[RUN] [", object, ", ", "]"),
      template_with_calls("[", object, ", ", "]"),
      template_with_calls("", "<go id={{ c.id }} n={{ loop.index }}>{{ f }}<with>{{ a | tojson }}",
                          "<and>"),
      template_with_calls("", "```call {{ f }}\n{{ a | tojson(indent=8) }}\n```", "\n\n"),
      template_with_calls("", "<py>{{ f }}:{{ a.items() | list and dict(a) or '{}' }}</py>"),
      template_with_calls(
          "[",
          "{{ f }}(" + each_argument("{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}") + ")",
          ", ", "]"),
      template_with_calls(
          "<do all>\n",
          "<do one=\"{{ f }}\">" +
              each_argument("<in k=\"{{ k }}\" text=\"{{ (v is string) | tojson }}\">" + raw +
                            "</in>\n") +
              "</do one>",
          "\n\n", "</do all>"),
      template_with_calls(
          "", "<use {{ f }}>" + each_argument("<{{ k }}>" + raw + "<!/{{ k }}>") + "</use>"),
      // A lone boolean is printed as in Python.
      template_with_calls("", "<use {{ f }}>" +
                                  each_argument("<in {{ k }}>{{ v if v is string or v is boolean "
                                                "else v | tojson }}</in>") +
                                  "</use>"),
      template_with_calls("", "@@{{ f }}\n{{ a | tojson }}", "", "", "@@", "@@all\n"),
      // It looks like Hermes's, and is not.
      template_with_calls(
          "", R"(<tool_call>{"name": "{{ f }}", "args": {{ a | tojson }}}</tool_call>)")};
  for (const std::string& source : sources) {
    for (const Tags tags : {Tags::as_text, Tags::as_tokens}) {
      const TestChat chat(source, tags);
      const Prompt prompt = chat.ask({.tools = kTools});
      SCOPED_TRACE(source + "\n" + prompt.layout.format);
      EXPECT_EQ(chat.formatter.reply_format(), "derived");
      expect_calls(chat, prompt, rendered_calls(chat), kCalls);
      expect_calls(chat, prompt, "[1] is {not} a call", {}, "[1] is {not} a call");

      // A saved result holds the description, and needs no template.
      const Prompt saved = {
          .syntax = make_syntax(read_reply_layout(to_json(prompt.layout)), chat.tokenizer)};
      EXPECT_EQ(calls_of(chat.parse(saved, rendered_calls(chat)).tool_calls), calls_of(kCalls));
    }
  }
}

TEST(Derived, SoAreTheTagsOfThinkingAndOfTheAnswer) {
  const TestChat chat(template_with_calls(
      "", "<act>{{ f }}{{ a | tojson }}", "", "", "",
      "{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}<say>"));
  const Prompt prompt = chat.ask({.tools = kTools});
  EXPECT_TRUE(chat.accepts(prompt, "<muse>Hm.</muse><say>Yes."));
  EXPECT_TRUE(chat.parse(prompt, "<muse>Hm.</muse><say>Yes.") == (Reply{"Yes.", "Hm."}));
}

TEST(Derived, ATagThatStartsEveryBlockDoesNotShowACall) {
  for (const std::string empty_answer : {"", "<bot><say><stop>"}) {
    const TestChat chat(
        "{{ tools | tojson }}{% for m in messages %}{% if m.role != 'assistant' %}"
        "<you>{{ m.content }}<stop>{% else %}{% if m.reasoning_content %}"
        "<bot><muse>{{ m.reasoning_content }}<stop>{% endif %}{% if m.content %}"
        "<bot><say>{{ m.content }}<stop>{% else %}" +
        empty_answer +
        "{% endif %}{% for c in m.tool_calls %}<bot>{{ c.function.name }}<run>"
        "{{ c.function.arguments | tojson }}<stop>{% endfor %}</s>{% endif %}{% endfor %}"
        "{{ '<bot>' if add_generation_prompt }}");
    const Prompt prompt = chat.ask({.tools = kTools});
    SCOPED_TRACE(prompt.layout.format);
    const std::span<const ToolCall> ping = std::span(kCalls).last(1);
    expect_calls(chat, prompt, "<say>Yes.<stop>", {}, "Yes.");
    expect_calls(chat, prompt, "ping<run>{}<stop>", ping);
    const std::string all = "<muse>Hm.<stop><bot><say>So.<stop><bot>ping<run>{}<stop>";
    expect_calls(chat, prompt, all, ping, "So.");
    EXPECT_EQ(chat.parse(prompt, all).reasoning_content, "Hm.");
  }
}

TEST(Derived, NorDoesATagThatEndsEveryMessage) {
  const TestChat chat(
      "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content }}<over>"
      "{% for c in m.tool_calls %}<run>{{ c.function.name }}{{ c.function.arguments | tojson }}"
      "<over>{% endfor %}{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
  const Prompt prompt = chat.ask({.tools = kTools});
  SCOPED_TRACE(prompt.layout.format);
  expect_calls(chat, prompt, "Yes.<over>", {}, "Yes.");
  expect_calls(chat, prompt, "So.<over><run>ping{}<over>", std::span(kCalls).last(1), "So.");
}

TEST(Derived, AVariableMayChooseTheFormat) {
  const TestChat chat(
      template_with_calls("", "<{{ 'b' if other else 'a' }}>{{ f }}{{ a | tojson }}"));
  const ChatOptions options = {.tools = kTools, .chat_template_kwargs = R"({"other": true})"};
  ASSERT_TRUE(rendered_calls(chat, options).starts_with("<b>"));
  expect_calls(chat, chat.ask(options), rendered_calls(chat, options), kCalls);
}

TEST(Derived, CallsThatNoDescriptionFitsGetTheGenericFormatAndAWarning) {
  const TestChat chat(template_with_calls("", "{{ a | tojson }} to {{ f }}"));
  const WarningCollector collector;
  EXPECT_EQ(chat.ask({.tools = kTools}).layout.format, "generic");
  EXPECT_TRUE(contains(collector.warnings().at(0), "reply_format"));
}

TEST(Habits, ACallMayStartBeforeTheThinkingIsClosed) {
  for (const Tags tags : {Tags::as_text, Tags::as_tokens}) {
    const TestChat chat(kOpensThinking, tags);
    for (const char* name :
         {"qwen-xml", "glm", "gemma", "kimi-k2", "mistral", "deepseek-v4", "cohere"}) {
      SCOPED_TRACE(name);
      const std::string output = "Hm.\n" + first_calls(format_named(name), kCalls);
      for (const ToolChoice choice : {ToolChoice::automatic, ToolChoice::required}) {
        const Prompt prompt = chat.ask({kTools, choice, "", true, name});
        expect_calls(chat, prompt, output, kCalls);
        EXPECT_EQ(chat.parse(prompt, output).reasoning_content, "Hm.");
      }
      const Prompt without = chat.ask({kTools, ToolChoice::none, "", true, name});
      EXPECT_TRUE(chat.parse(without, output).tool_calls.empty());
    }
    const std::string output = "Hm." + first_calls(format_named("qwen-xml"), kCalls);
    ChatOptions options = {.tools = kTools, .reply_format = "qwen-xml"};
    const Prompt prompt = chat.ask(options);
    EXPECT_EQ(std::ranges::count(*prompt.params.reasoning_budget_end_tags, "<tool_call>"), 1);

    // A result that was saved before this habit was known had all of it as thinking.
    Json layout = to_json(prompt.layout);
    layout.erase("habits");
    const Prompt saved = {.syntax = make_syntax(read_reply_layout(layout), chat.tokenizer)};
    EXPECT_TRUE(chat.parse(saved, output) == (Reply{"", output}));

    options.reasoning_format = ReasoningFormat::none;
    expect_calls(chat, chat.ask(options), output, kCalls, "<think>Hm.</think>");
  }
}

TEST(Habits, OtherSpellingsAreRead) {
  struct Case {
    const char* format;
    std::string output;
    Reply reply;
  };
  const ToolCall& ping = kCalls[1];
  const std::string bare = "<function=ping>\n</function>\n</tool_call>";
  const std::string named = R"({"name": "ping", "arguments": {}})";
  const Case cases[] = {
      {"qwen-xml", "So.\n" + bare + "\n<tool_call>\n" + bare, {"So.", "", {ping, ping}}},
      {"qwen-xml",
       "Use <functional> or <function=pong>.",
       {"Use <functional> or <function=pong>."}},
      {"granite-3", "<tool_call>[" + named + "]", {"", "", {ping}}},
      {"kimi-k2",
       "<|tool_call_begin|>functions.ping:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
       {"", "", {ping}}},
      {"lfm2",
       "<|tool_call_start|>[add(text=\"a\n\tb\")]<|tool_call_end|>",
       {"", "", {{"", "add", R"({"text": "a\n\tb"})"}}}},
      {"gemma", "Yes.<|channel>thought\n<channel|>", {"Yes."}},
      {"minimax-m3", "</mm:think>Yes.", {"Yes."}},
      {"gpt-oss",
       "<|channel|>commentary to=assistant<|channel|>analysis<|message|>Hm.<|end|><|start|>"
       "assistant<|channel|>commentary<|channel|>final<|message|>Yes.",
       {"Yes.", "Hm."}},
      {"llm-jp",
       "<|channel|> analysis<|message|> Hm.<|end|><|start|> assistant<|channel|> commentary "
       "to=functions.ping<|message|> {}<|end|><|start|> assistant to=functions.ping<|channel|> "
       "commentary <|constrain|>  json<|message|> {}",
       {"", "Hm.", {ping, ping}}},
      {"muse", " to=commentary<|message|>Soon.", {"Soon."}},
      {"inkling",
       R"(<|message_model|><|content_invoke_tool_json|>{"name":"ping","args":{}}<|end_message|>)",
       {"", "", {ping}}},
      {"kimi-k3",
       "<|open|>think<|sep|>Hm.<|open|>response<|sep|>Yes.<|close|>response<|sep|><|close|>message<"
       "|sep|>",
       {"Yes.", "Hm."}},
      {"minicpm5",
       R"(<function name="add"><param name="text"><![CDATA[a</param>]]]></param></function>)",
       {"", "", {{"", "add", R"({"text": "a</param>]"})"}}}}};
  for (const Tags tags : {Tags::as_text, Tags::as_tokens}) {
    const TestChat chat(kChatMl, tags);
    for (const auto& [format, output, reply] : cases) {
      const Prompt prompt = chat.ask({.tools = kTools, .reply_format = format});
      expect_calls(chat, prompt, output, reply.tool_calls, reply.content);
      EXPECT_EQ(chat.parse(prompt, output).reasoning_content, reply.reasoning_content);
    }
  }
}

TEST(Habits, TheThinkingTagMayDependOnTheEffort) {
  const TestChat chat("{# </ifm|think> #}<ifm|think_fast>\n");
  const Prompt prompt = chat.ask({.reply_format = "k2-horizon"});
  for (const std::string end : {"</ifm|think_fast>", "</ifm|think>"}) {
    EXPECT_TRUE(chat.parse(prompt, "Hm." + end + "Yes.") == (Reply{"Yes.", "Hm."}));
  }
}

TEST(Elements, NestedValuesGetTheirTypesFromTheSchema) {
  const TestChat chat(kChatMl);
  const Tool tool = {"f", "", R"({"$defs": {"row": {"type": "object", "properties": {
      "item": {"type": "string"}, "n": {"type": ["integer", "null"]},
      "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}}}}},
      "properties": {"row": {"$ref": "#/$defs/row"}, "free": {"type": "object"},
      "pair": {"type": "array", "prefixItems": [{"type": "string"}, {"type": "boolean"}]},
      "set": {"type": "array", "uniqueItems": true, "items": {"enum": ["a", 1]}}}})"};
  const Prompt prompt = chat.ask({.tools = {tool}, .reply_format = "minimax-m3"});
  const auto written = [](const ToolCall& call) {
    return first_calls(format_named("minimax-m3"), {&call, 1});
  };
  const ToolCall call = {"", "f", R"({"row": {"item": "007", "n": null, "rows": [{"rows": []},
      {}, {"item": ""}]}, "free": {"k": [1, "x"]}, "pair": ["true", true], "set": [1, "a"]})"};
  expect_calls(chat, prompt, written(call), {&call, 1});
  for (const char* wrong :
       {R"({"row": {"n": "x"}})", R"({"set": [1, 1]})", R"({"pair": {"k": 1}})"}) {
    EXPECT_FALSE(chat.accepts(prompt, written({"", "f", wrong}))) << wrong;
  }
}

TEST(TextInput, IsHeldToItsGrammarInEveryFormat) {
  using Syntax = TextInput::Syntax;
  const std::vector<Tool> tools = {
      {.name = "patch", .text_input = TextInput{Syntax::lark, R"(start: "<\"a\"\n" /[0-9]+/)"}},
      {.name = "count", .text_input = TextInput{Syntax::regex, "[0-9]+"}},
      {.name = "note", .text_input = TextInput{}}};
  const auto call_of = [](const char* name, const char* text) {
    return ToolCall{"", name, dump_json({{"input", text}})};
  };
  const TestChat chat(kChatMl);
  for (const std::string& name : known_format_names()) {
    SCOPED_TRACE(name);
    const Prompt prompt = chat.ask({tools, ToolChoice::required, "", true, name});
    EXPECT_TRUE(contains(prompt.text, "[0-9]+"));
    const auto written = [&](const ToolCall& call) {
      return first_calls(format_named(name), {&call, 1});
    };
    for (const ToolCall& call :
         {call_of("patch", "<\"a\"\n12"), call_of("count", "12"), call_of("note", "1 \"")}) {
      expect_calls(chat, prompt, written(call), {&call, 1});
    }
    EXPECT_FALSE(chat.accepts(prompt, written(call_of("patch", "<\"a\"\nx"))));
    EXPECT_FALSE(chat.accepts(prompt, written(call_of("count", ""))));
  }
}

TEST(TextInput, AGrammarThatDoesNotCompileIsRefusedOnlyIfTheToolIsStrict) {
  const TestChat chat(kChatMl);
  Tool tool = {.name = "patch", .text_input = TextInput{TextInput::Syntax::lark, "start: gone"}};
  const WarningCollector collector;
  const ToolCall call = {"", "patch", R"({"input": "anything"})"};
  expect_calls(chat, chat.ask({.tools = {tool}}), first_calls(format_named("generic"), {&call, 1}),
               {&call, 1});
  EXPECT_TRUE(contains(collector.warnings().at(0), "'patch'"));
  tool.strict = true;
  EXPECT_TRUE(testing::fails_with([&] { chat.ask({.tools = {tool}}); }, ErrorKind::invalid_argument,
                                  {"'patch'", "gone"}));
}

}  // namespace
}  // namespace lockstep::chat
