// The table of built-in formats. A saved result names its format, so an entry must go on reading an
// output as it did. What models do beyond it belongs under `habits`.

#include "chat/reply/known_formats.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

// Descriptions as a caller would give them, plus `signs`: any one of these shows that a template
// uses the format. Signs are compared without whitespace, and an earlier format is preferred.
constexpr std::string_view kDescriptions = R"json([
{"name": "llm-jp", "signs": ["chat_format=llm-jp-harmony"],
 "reasoning_start": "<|channel|>analysis<|message|>", "reasoning_end": "<|end|><|start|>assistant",
 "content_start": ["<|channel|>final<|message|>", "<|channel|>commentary<|message|>"],
 "content_end": ["<|end|><|start|>assistant", "<|end|><|start|> assistant"],
 "call": [
   " to=functions.{name}<|channel|> commentary {?<|constrain|>?} {?json?}<|message|> {arguments}",
   "<|channel|>commentary to=functions.{name} {?<|constrain|> json?}<|message|> {arguments}",
   "<|channel|>{space}commentary to=functions.{name} {?<|constrain|> json?}<|message|> {arguments}"],
 "call_separator": "<|end|><|start|> assistant ",
 "habits": {"reasoning_start": "<|channel|> analysis<|message|>",
            "reasoning_end": "<|end|><|start|> assistant",
            "content_start": ["<|channel|> final<|message|>", "<|channel|> commentary<|message|>"]}},

{"name": "gpt-oss", "signs": ["<|channel|>analysis"],
 "reasoning_start": "<|channel|>analysis<|message|>", "reasoning_end": "<|end|><|start|>assistant",
 "content_start": ["<|channel|>final<|message|>", "<|channel|>commentary<|message|>",
                   "<|channel|>final <|constrain|>json<|message|>"],
 "content_end": "<|end|><|start|>assistant",
 "call": [
   "<|channel|>commentary to=functions.{name} {?<|constrain|> json?}<|message|>{arguments}",
   "<|channel|>analysis to=functions.{name} {?<|constrain|> json?}<|message|>{arguments}",
   " to=functions.{name}<|channel|>commentary {?<|constrain|>?} {?json?}<|message|>{arguments}"],
 "parallel": false,
 "habits": {
   "reasoning_start": ["<|channel|>commentary<|channel|>analysis<|message|>",
                       "<|channel|>commentary to=assistant<|channel|>analysis<|message|>"],
   "content_start": ["<|channel|>commentary<|channel|>final<|message|>",
                     "<|channel|>commentary to=assistant<|channel|>final<|message|>"]}},

{"name": "muse", "signs": ["<atem:function_calls>"],
 "reasoning_start": " to=self<|message|>", "reasoning_end": "<|eom|><|start|>assistant",
 "content_start": " to=user<|message|>", "content_end": "<|eom|><|start|>assistant",
 "call":
   "{?<|eom|><|start|>assistant ?}to={name}<|message|><atem:function_calls>\n<atem:invoke name=\"{name_again}\">\n{arguments}</atem:invoke>\n</atem:function_calls>",
 "parameter": "<atem:parameter name=\"{key}\">{value}</atem:parameter>\n",
 "untagged": true, "raw_strings": true,
 "habits": {"content_start": " to=commentary<|message|>"}},

{"name": "inkling", "signs": ["<|content_invoke_tool_json|>"],
 "reasoning_start": "<|message_model|><|content_thinking|>", "reasoning_end": "<|end_message|>",
 "content_start": "<|message_model|><|content_text|>", "content_end": "<|end_message|>",
 "call":
   "<|message_model|>{name}<|content_invoke_tool_json|> { \"name\": \"{name_again}\", \"args\": {arguments} }<|end_message|>",
 "untagged": true, "lead": "<|message_model|>",
 "habits": {"spellings": [{"untagged": false, "call":
   "<|message_model|><|content_invoke_tool_json|> { \"name\": \"{name}\", \"args\": {arguments} }<|end_message|>"}]}},

{"name": "kimi-k3", "signs": ["<|open|>tools<|sep|>"],
 "reasoning_start": "<|open|>think<|sep|>", "reasoning_end": "<|close|>think<|sep|>",
 "content_start": "<|open|>response<|sep|>", "content_end": "<|close|>response<|sep|>",
 "lead": "<|open|>response<|sep|>",
 "calls": "<|open|>tools<|sep|>{calls}<|close|>tools<|sep|>",
 "call": "<|open|>call tool=\"{name}\" index=\"{index}\"<|sep|>{arguments}<|close|>call<|sep|>",
 "parameter": "<|open|>argument key=\"{key}\" type=\"{type}\"<|sep|>{value}<|close|>argument<|sep|>",
 "raw_strings": true,
 "habits": {"reasoning_end": "<|open|>response<|sep|>", "stray": "<|close|>message<|sep|>"}},

{"name": "solar-open", "signs": ["<|tool_call:begin|>"],
 "reasoning_start": "<|think|>", "reasoning_end": "<|end|><|begin|>assistant",
 "content_start": "<|content|>", "content_end": "<|end|>",
 "calls": "<|tool_calls|>{calls}",
 "call": "<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>{arguments}<|tool_call:end|>",
 "habits": {"stray": ["<|begin|>assistant", "<|calls|>"]}},

{"name": "minimax-m3", "signs": ["]<]minimax[>["],
 "calls": "]<]minimax[>[<tool_call>\n{calls}\n]<]minimax[>[</tool_call>",
 "call": "]<]minimax[>[<invoke name=\"{name}\">{arguments}]<]minimax[>[</invoke>",
 "parameter": "]<]minimax[>[<{key}>{value}]<]minimax[>[</{key_again}>",
 "raw_strings": true, "array_item": "item",
 "habits": {"stray": "</mm:think>"}},

{"name": "minicpm5", "signs": ["<function name=\"function-name\"><param name="],
 "call": "<function name=\"{name}\"> {arguments}</function>",
 "parameter": "<param name=\"{key}\">{value}</param> ",
 "raw_strings": true, "cdata": true, "python_literals": true},

{"name": "k2-horizon", "signs": ["<ifm|arg_key>"],
 "calls": "<ifm|tool_calls>\n{calls}\n</ifm|tool_calls>",
 "call": "<ifm|tool_call>{name}\n{arguments}</ifm|tool_call>",
 "parameter":
   "<ifm|arg_key>{key}</ifm|arg_key>\n<ifm|arg_value>{value}</ifm|arg_value>\n",
 "raw_strings": true,
 "habits": {"reasoning_end": "</ifm|think>"}},

{"name": "functionary-3.2", "signs": [">>>${recipient}"],
 "content_start": ">>>all\n", "lead": ">>>",
 "call": ">>>{name}{newline}{arguments}", "untagged": true},

{"name": "gigachat-3", "signs": ["function call<|role_sep|>{\"name\""],
 "call":
   "{?<|message_sep|>\n\n?}function call<|role_sep|>\n{ \"name\": \"{name}\", \"arguments\": {arguments} }",
 "parallel": false,
 "habits": {"stray": "<|message_sep|>"}},

{"name": "deepseek-v4", "signs": ["<｜DSML｜tool_calls>"],
 "calls": "<｜DSML｜tool_calls>\n{calls}\n</｜DSML｜tool_calls>",
 "call": "<｜DSML｜invoke name=\"{name}\">\n{arguments}</｜DSML｜invoke>",
 "parameter":
   "<｜DSML｜parameter name=\"{key}\" string=\"{is_string}\">{value}</｜DSML｜parameter>\n",
 "raw_strings": true,
 "habits": {"calls_end_thinking": true}},

{"name": "deepseek-v3.2", "signs": ["<｜DSML｜function_calls>"],
 "calls": "<｜DSML｜function_calls>\n{calls}\n</｜DSML｜function_calls>",
 "call": "<｜DSML｜invoke name=\"{name}\">\n{arguments}</｜DSML｜invoke>",
 "parameter":
   "<｜DSML｜parameter name=\"{key}\" string=\"{is_string}\">{value}</｜DSML｜parameter>\n",
 "raw_strings": true,
 "habits": {"calls_end_thinking": true}},

{"name": "deepseek-r1", "signs": ["<｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
 "calls": "<｜tool▁calls▁begin｜>{calls}{?<｜tool▁calls▁end｜>?}",
 "call":
   "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```<｜tool▁call▁end｜>"},

{"name": "deepseek-v3.1", "signs": ["<｜tool▁call▁begin｜>"],
 "calls": "<｜tool▁calls▁begin｜>{calls}<｜tool▁calls▁end｜>",
 "call": "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>"},

{"name": "mistral-small-3.2", "signs": ["[CALL_ID]"],
 "call": "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]{arguments}"},

{"name": "mistral", "signs": ["[ARGS]"],
 "call": "[TOOL_CALLS]{name}[ARGS]{arguments}",
 "habits": {"calls_end_thinking": true}},

{"name": "mistral-nemo", "signs": ["[TOOL_CALLS]"],
 "calls": "[TOOL_CALLS] [ {calls} ]", "call_separator": ", ",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments}{?, \"id\": \"{id}\"?} }"},

{"name": "qwen-xml", "signs": ["<tool_call><function="],
 "call": "<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>",
 "parameter": "<parameter={key}>\n{value}\n</parameter>\n",
 "raw_strings": true, "python_literals": true,
 "habits": {"calls_end_thinking": true, "spellings": [
   {"call": "<function={name}>\n{arguments}</function>\n</tool_call>", "untagged": true}]}},

{"name": "seed-oss", "signs": ["<seed:tool_call>"],
 "call": "<seed:tool_call>\n<function={name}>\n{arguments}</function>\n</seed:tool_call>",
 "parameter": "<parameter={key}>{value}</parameter>\n",
 "raw_strings": true, "python_literals": true},

{"name": "minimax-m2", "signs": ["<minimax:tool_call>"],
 "calls": "<minimax:tool_call>\n{calls}\n</minimax:tool_call>",
 "call": "<invoke name=\"{name}\">\n{arguments}</invoke>",
 "parameter": "<parameter name=\"{key}\">{value}</parameter>\n",
 "raw_strings": true},

{"name": "glm", "signs": ["<arg_key>"],
 "call": "<tool_call>{name}\n{arguments}</tool_call>",
 "parameter": "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n",
 "raw_strings": true,
 "habits": {"calls_end_thinking": true}},

{"name": "lfm2", "signs": ["<|tool_call_start|>", "<|tool_list_start|>", "List of tools: ["],
 "calls": "<|tool_call_start|>[{calls}]<|tool_call_end|>", "call_separator": ", ",
 "call": "{name}({arguments})",
 "parameter": "{key}={value}", "parameter_separator": ", ",
 "python_literals": true},

{"name": "gemma", "signs": ["<|tool_call>call:"],
 "call": "<|tool_call>call:{name}{arguments}<tool_call|>",
 "string_delimiter": "<|\"|>", "bare_keys": true, "python_literals": true,
 "habits": {"calls_end_thinking": true, "stray": ["<|channel>thought\n<channel|>", "<channel|>"]}},

{"name": "kimi-k2", "signs": ["<|tool_call_argument_begin|>"],
 "calls": "<|tool_calls_section_begin|>\n{calls}\n<|tool_calls_section_end|>",
 "call":
   "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>",
 "habits": {"calls_end_thinking": true, "spellings": [{"calls": "{calls}"}],
            "stray": "<|tool_calls_section_end|>"}},

{"name": "cohere", "signs": ["<|START_ACTION|>"],
 "content_start": ["<|START_RESPONSE|>", "<|START_TEXT|>"],
 "content_end": ["<|END_RESPONSE|>", "<|END_TEXT|>"],
 "calls": "<|START_ACTION|>[\n{calls}\n]<|END_ACTION|>", "call_separator": ",\n",
 "call": "{ \"tool_call_id\": \"{index}\", \"tool_name\": \"{name}\", \"parameters\": {arguments} }",
 "habits": {"calls_end_thinking": true,
            "reasoning_end": ["<|START_RESPONSE|>", "<|START_TEXT|>"]}},

{"name": "granite-3", "signs": ["<|tool_call|>"],
 "calls": "<|tool_call|> [ {calls} ]", "call_separator": ", ",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments} }",
 "habits": {"spellings": [{"calls": "<tool_call> [ {calls} ]"}]}},

{"name": "apriel", "signs": ["<tool_calls>[{\"name\""],
 "content_end": "[END FINAL RESPONSE]",
 "calls": "<tool_calls> [ {calls} ] </tool_calls>", "call_separator": ", ",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments} }"},

{"name": "apertus", "signs": ["<|tools_prefix|>"],
 "reasoning_start": "<|inner_prefix|>", "reasoning_end": "<|inner_suffix|>",
 "calls": "<|tools_prefix|>[{calls}]<|tools_suffix|>", "call_separator": ", ",
 "call": "{ \"{name}\": {arguments} }"},

{"name": "gigachat-3.1", "signs": ["<|function_call|>{\"name\""],
 "call": "<|function_call|>{ \"name\": \"{name}\", \"arguments\": {arguments} }",
 "parallel": false},

{"name": "hunyuan-3", "signs": ["<tool_sep:opensource>"],
 "reasoning_start": "<think:opensource>", "reasoning_end": "</think:opensource>",
 "calls": "<tool_calls:opensource>\n{calls}\n</tool_calls:opensource>",
 "call": "<tool_call:opensource>{name}<tool_sep:opensource>\n{arguments}</tool_call:opensource>",
 "parameter":
   "<arg_key:opensource>{key}</arg_key:opensource>\n<arg_value:opensource>{value}</arg_value:opensource>\n",
 "raw_strings": true},

{"name": "minimax-m1", "signs": ["<tool_calls>{\"name\""],
 "calls": "<tool_calls>\n{calls}\n</tool_calls>",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments} }"},

{"name": "nemotron-2", "signs": ["<TOOLCALL>["],
 "calls": "<TOOLCALL> [ {calls} ] </TOOLCALL>", "call_separator": ", ",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments} }"},

{"name": "functionary-3.1", "signs": ["<function=example_function_name>{"],
 "call": "<function={name}>{arguments}</function>"},

{"name": "llama-3", "signs": ["{\"name\": function name, \"parameters\":"],
 "call": [
   "{?<|python_tag|>?}{\"name\": \"{name}\", \"parameters\": {arguments} }",
   "{?<|python_tag|>?}{\"name\":\"{name}\", \"parameters\": {arguments} }",
   "{?<|python_tag|>?}{\"type\": \"function\", \"name\": \"{name}\", \"parameters\": {arguments} }"],
 "untagged": true, "parallel": false},

{"name": "hermes", "signs": ["<tool_call>{\"name\"", "<tool_call>\\n{\"name\""],
 "call": "<tool_call>\n{ \"name\": \"{name}\", \"arguments\": {arguments} }\n</tool_call>"},

{"name": "generic", "signs": [],
 "call": "<tool_call>\n{ \"name\": \"{name}\", \"arguments\": {arguments} }\n</tool_call>"}
])json";

struct KnownFormat {
  std::vector<std::string> signs;
  ReplyFormat format;
};

const std::vector<KnownFormat>& known_formats() {
  static const std::vector<KnownFormat> formats = [] {
    std::vector<KnownFormat> list;
    for (Json& description : parse_json(kDescriptions, "the built-in formats")) {
      auto signs = description["signs"].get<std::vector<std::string>>();
      description.erase("signs");
      ReplyFormat format = read_reply_format(description);
      // A caller's tags are trimmed, but a model may have learnt one with a space before it.
      if (format.reasoning) format.reasoning->start = description["reasoning_start"];
      format.source = format.name;
      list.push_back({std::move(signs), std::move(format)});
    }
    return list;
  }();
  return formats;
}

std::string without_whitespace(std::string text) {
  std::erase_if(text, is_space);
  return text;
}

}  // namespace

ReplyFormat format_from_text(std::string_view name_or_description) {
  return name_or_description.starts_with('{')
             ? read_reply_format(parse_json(name_or_description, "reply_format"))
             : format_named(name_or_description);
}

const ReplyFormat& format_named(std::string_view name) {
  std::string names;
  for (const auto& [signs, format] : known_formats()) {
    if (format.name == name) return format;
    names += format.name + ", ";
  }
  fail(ErrorKind::invalid_argument, "reply_format is '{:.80}'; expected {}or a JSON description",
       name, names);
}

std::vector<std::string> known_format_names() {
  std::vector<std::string> names;
  for (const auto& [signs, format] : known_formats()) names.push_back(format.name);
  return names;
}

std::vector<const ReplyFormat*> formats_with_signs_in(std::string_view evidence) {
  const std::string text = without_whitespace(std::string(evidence));
  const auto appears = [&](const std::string& sign) {
    return contains(text, without_whitespace(sign));
  };
  std::vector<const ReplyFormat*> formats;
  for (const auto& [signs, format] : known_formats()) {
    if (std::ranges::any_of(signs, appears)) formats.push_back(&format);
  }
  return formats;
}

std::span<const ReasoningTags> known_reasoning_tags() {
  static const ReasoningTags tags[] = {
      {"<|channel>thought", "<channel|>"},
      {"<|START_THINKING|>", "<|END_THINKING|>"},
      {"<seed:think>", "</seed:think>"},
      {"<mm:think>", "</mm:think>"},
      {"<ifm|think>", "</ifm|think>"},
      {"<ifm|think_fast>", "</ifm|think_fast>"},
      {"<ifm|think_faster>", "</ifm|think_faster>"},
      {"[THINK]", "[/THINK]"},
      {"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"},
      {"<think>", "</think>"},
  };
  return tags;
}

}  // namespace lockstep::chat
