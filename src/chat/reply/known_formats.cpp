#include "chat/reply/known_formats.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

// Descriptions as a caller would give them, plus `signs`: any one of these shows that a template
// uses the format. Signs are compared without whitespace, and the first format with one wins.
constexpr std::string_view kDescriptions = R"json([
{"name": "gpt-oss", "signs": ["<|channel|>analysis"],
 "reasoning_start": "<|channel|>analysis<|message|>", "reasoning_end": "<|end|><|start|>assistant",
 "content_start": ["<|channel|>final<|message|>", "<|channel|>commentary<|message|>",
                   "<|channel|>final <|constrain|>json<|message|>"],
 "content_end": "<|end|><|start|>assistant",
 "call": [
   "<|channel|>commentary to=functions.{name} {?<|constrain|> json?}<|message|>{arguments}",
   "<|channel|>analysis to=functions.{name} {?<|constrain|> json?}<|message|>{arguments}",
   " to=functions.{name}<|channel|>commentary {?<|constrain|>?} {?json?}<|message|>{arguments}"],
 "parallel": false},

{"name": "deepseek-v4", "signs": ["<｜DSML｜tool_calls>"],
 "calls": "<｜DSML｜tool_calls>\n{calls}\n</｜DSML｜tool_calls>",
 "call": "<｜DSML｜invoke name=\"{name}\">\n{arguments}</｜DSML｜invoke>",
 "parameter":
   "<｜DSML｜parameter name=\"{key}\" string=\"{is_string}\">{value}</｜DSML｜parameter>\n",
 "raw_strings": true},

{"name": "deepseek-v3.2", "signs": ["<｜DSML｜function_calls>"],
 "calls": "<｜DSML｜function_calls>\n{calls}\n</｜DSML｜function_calls>",
 "call": "<｜DSML｜invoke name=\"{name}\">\n{arguments}</｜DSML｜invoke>",
 "parameter":
   "<｜DSML｜parameter name=\"{key}\" string=\"{is_string}\">{value}</｜DSML｜parameter>\n",
 "raw_strings": true},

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
 "call": "[TOOL_CALLS]{name}[ARGS]{arguments}"},

{"name": "mistral-nemo", "signs": ["[TOOL_CALLS]"],
 "calls": "[TOOL_CALLS] [ {calls} ]", "call_separator": ", ",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments}{?, \"id\": \"{id}\"?} }"},

{"name": "qwen-xml", "signs": ["<tool_call><function="],
 "call": "<tool_call>\n<function={name}>\n{arguments}</function>\n</tool_call>",
 "parameter": "<parameter={key}>\n{value}\n</parameter>\n",
 "raw_strings": true, "python_literals": true},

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
 "raw_strings": true},

{"name": "lfm2", "signs": ["<|tool_call_start|>", "<|tool_list_start|>", "List of tools: ["],
 "calls": "<|tool_call_start|>[{calls}]<|tool_call_end|>", "call_separator": ", ",
 "call": "{name}({arguments})",
 "parameter": "{key}={value}", "parameter_separator": ", ",
 "python_literals": true},

{"name": "gemma", "signs": ["<|tool_call>call:"],
 "call": "<|tool_call>call:{name}{arguments}<tool_call|>",
 "string_delimiter": "<|\"|>", "bare_keys": true, "python_literals": true},

{"name": "kimi-k2", "signs": ["<|tool_call_argument_begin|>"],
 "calls": "<|tool_calls_section_begin|>\n{calls}\n<|tool_calls_section_end|>",
 "call":
   "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"},

{"name": "cohere", "signs": ["<|START_ACTION|>"],
 "content_start": ["<|START_RESPONSE|>", "<|START_TEXT|>"],
 "content_end": ["<|END_RESPONSE|>", "<|END_TEXT|>"],
 "calls": "<|START_ACTION|>[\n{calls}\n]<|END_ACTION|>", "call_separator": ",\n",
 "call": "{ \"tool_call_id\": \"{index}\", \"tool_name\": \"{name}\", \"parameters\": {arguments} }"},

{"name": "granite-3", "signs": ["<|tool_call|>"],
 "calls": "<|tool_call|> [ {calls} ]", "call_separator": ", ",
 "call": "{ \"name\": \"{name}\", \"arguments\": {arguments} }"},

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
      list.push_back({std::move(signs), read_reply_format(description)});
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

const ReplyFormat& recognise_format(std::string_view evidence) {
  const std::string text = without_whitespace(std::string(evidence));
  const auto appears = [&](const std::string& sign) {
    return contains(text, without_whitespace(sign));
  };
  for (const auto& [signs, format] : known_formats()) {
    if (std::ranges::any_of(signs, appears)) return format;
  }
  return format_named(kGenericFormat);
}

std::span<const ReasoningTags> known_reasoning_tags() {
  static const ReasoningTags tags[] = {
      {"<|channel>thought", "<channel|>"},
      {"<|START_THINKING|>", "<|END_THINKING|>"},
      {"<seed:think>", "</seed:think>"},
      {"<mm:think>", "</mm:think>"},
      {"<ifm|think>", "</ifm|think>"},
      {"[THINK]", "[/THINK]"},
      {"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"},
      {"<think>", "</think>"},
  };
  return tags;
}

}  // namespace lockstep::chat
