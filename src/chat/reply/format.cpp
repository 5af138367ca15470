#include "chat/reply/format.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json_reader.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

using PartKind = MarkupPart::Kind;

struct Symbol {
  std::string_view spelling;
  PartKind kind;
};

constexpr Symbol kSymbols[] = {{"{?", PartKind::optional_begin},
                               {"?}", PartKind::optional_end},
                               {"{calls}", PartKind::calls},
                               {"{name}", PartKind::name},
                               {"{name_again}", PartKind::name_again},
                               {"{id}", PartKind::id},
                               {"{index}", PartKind::index},
                               {"{arguments}", PartKind::arguments},
                               {"{key}", PartKind::key},
                               {"{is_string}", PartKind::is_string},
                               {"{value}", PartKind::value}};

std::string_view spelling_of(PartKind kind) {
  return std::ranges::find(kSymbols, kind, &Symbol::kind)->spelling;
}

/// A space between two letters, as in `<invoke name=`, cannot be left out.
bool is_gap(std::string_view text, std::size_t at) {
  const bool joins = text[at] == ' ' && at > 0 && at + 1 < text.size() && is_letter(text[at - 1]) &&
                     is_letter(text[at + 1]);
  return is_space(text[at]) && !joins;
}

Markup split_markup(std::string_view text) {
  Markup form;
  for (std::size_t at = 0; at < text.size();) {
    const auto* symbol = std::ranges::find_if(
        kSymbols, [&](const Symbol& one) { return text.substr(at).starts_with(one.spelling); });
    if (symbol != std::end(kSymbols)) {
      form.push_back({symbol->kind, std::string(symbol->spelling)});
      at += symbol->spelling.size();
      continue;
    }
    const PartKind kind = is_gap(text, at) ? PartKind::gap : PartKind::word;
    if (form.empty() || form.back().kind != kind) form.push_back({kind, ""});
    form.back().text += text[at++];
  }
  return form;
}

/// `fallback` if the field is absent.
std::string markup_text(const JsonReader& field, std::string_view fallback = "") {
  if (!field) return std::string(fallback);
  if (field.text().empty()) fail(ErrorKind::invalid_argument, "{} is empty", field.path());
  if (field.text().size() > kMaxMarkupBytes) {
    fail(ErrorKind::limit_exceeded, "{} is longer than {} bytes", field.path(), kMaxMarkupBytes);
  }
  return field.text();
}

/// One text, or a list of them.
std::vector<std::string> markup_texts(const JsonReader& field) {
  if (field && !field->is_array()) return {markup_text(field)};
  if (field->size() > kMaxAlternatives) {
    fail(ErrorKind::limit_exceeded, "{} has more than {} items", field.path(), kMaxAlternatives);
  }
  return field.map([](const JsonReader& item) { return markup_text(item, item.text()); });
}

void require(bool holds, std::string_view problem) {
  if (!holds) fail(ErrorKind::invalid_argument, "{}", problem);
}

bool starts_with_word(const Markup& form) {
  const Markup marks = fixed_parts(form);
  return !marks.empty() && marks.front().kind == MarkupPart::Kind::word;
}

bool word_follows(const Markup& form, MarkupPart::Kind slot) {
  const Markup marks = fixed_parts(form);
  const std::size_t next = find_part(marks, slot) + 1;
  return next < marks.size() && marks[next].kind == MarkupPart::Kind::word;
}

/// A reader finds the end of each slot by the text that follows it.
void check_parameter(const ReplyFormat& format) {
  using enum MarkupPart::Kind;
  const Markup& parameter = format.parameter;
  const bool separated = starts_with_word(format.parameter_separator);
  require(word_follows(parameter, key), "parameter needs text after {key}");
  require(find_part(parameter, is_string) == parameter.size() ||
              (word_follows(parameter, is_string) &&
               find_part(parameter, is_string) > find_part(parameter, key) &&
               find_part(parameter, is_string) < find_part(parameter, value)),
          "parameter needs {is_string} between {key} and {value}, with text after it");
  require(word_follows(parameter, value) || (separated && !format.raw_strings),
          "parameter needs text after {value}");
  for (const Markup& call : format.call) {
    require(word_follows(call, arguments), "call needs text after {arguments}");
    require(word_follows(call, name) || starts_with_word(parameter),
            "call needs text after {name}");
  }
}

void check_calls(const ReplyFormat& format) {
  require(!format.call.empty(), "call is missing");
  require(!format.has_section() || starts_with_word(format.section), "calls must start with text");
  require(!format.untagged || !format.has_section(), "untagged cannot be used with calls");
  require(format.has_section() || !starts_with_word(format.call_separator),
          "call_separator needs calls, unless it is whitespace");
  const bool may_start_with_name =
      format.call.size() == 1 && starts_with_word(format.call_separator);
  for (const Markup& call : format.call) {
    require(starts_with_word(call) || may_start_with_name, "call must start with text");
    if (!format.untagged) continue;
    const auto [begin, end] = opener_parts(call);
    require(word_follows(call, MarkupPart::Kind::name) &&
                std::all_of(call.begin() + begin, call.begin() + end,
                            [](const MarkupPart& part) {
                              using enum MarkupPart::Kind;
                              return part.kind == word || part.kind == gap || part.kind == name;
                            }),
            "an untagged call needs fixed text before and after {name}");
  }
  require(!format.raw_strings || !format.parameter.empty(), "raw_strings needs parameter");
  if (!format.parameter.empty()) check_parameter(format);
}

ReplyFormat read_fields(const JsonReader& fields) {
  using enum MarkupPart::Kind;
  ReplyFormat format = {
      .name = markup_text(fields["name"], "custom"),
      .content_starts = markup_texts(fields["content_start"]),
      .content_ends = markup_texts(fields["content_end"]),
      .section = parse_markup(markup_text(fields["calls"], "{calls}"), "calls", {calls}),
      .call_separator =
          parse_markup(markup_text(fields["call_separator"], "\n"), "call_separator", {}),
      .parallel = fields["parallel"].get_or(true),
      .untagged = fields["untagged"].get_or(false),
      .parameter_separator =
          parse_markup(markup_text(fields["parameter_separator"]), "parameter_separator", {}),
      .raw_strings = fields["raw_strings"].get_or(false),
      .python_literals = fields["python_literals"].get_or(false),
      .bare_keys = fields["bare_keys"].get_or(false),
      .string_delimiter = markup_text(fields["string_delimiter"])};
  for (const std::string& call : markup_texts(fields["call"])) {
    format.call.push_back(parse_markup(call, "call", {name, arguments}, {name_again, id, index}));
  }
  if (const std::string parameter = markup_text(fields["parameter"]); !parameter.empty()) {
    format.parameter = parse_markup(parameter, "parameter", {key, value}, {is_string});
  }
  ReasoningTags tags = {std::string(trim(markup_text(fields["reasoning_start"]))),
                        std::string(trim(markup_text(fields["reasoning_end"])))};
  require(tags.start.empty() == tags.end.empty(), "reasoning_start and reasoning_end go together");
  if (!tags.start.empty()) format.reasoning = std::move(tags);
  return format;
}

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

{"name": "muse", "signs": ["<atem:function_calls>"],
 "reasoning_start": " to=self<|message|>", "reasoning_end": "<|eom|><|start|>assistant",
 "content_start": " to=user<|message|>", "content_end": "<|eom|><|start|>assistant",
 "call":
   "{?<|eom|><|start|>assistant ?}to={name}<|message|><atem:function_calls>\n<atem:invoke name=\"{name_again}\">\n{arguments}</atem:invoke>\n</atem:function_calls>",
 "parameter": "<atem:parameter name=\"{key}\">{value}</atem:parameter>\n",
 "untagged": true, "raw_strings": true},

{"name": "inkling", "signs": ["<|content_invoke_tool_json|>"],
 "reasoning_start": "<|message_model|><|content_thinking|>", "reasoning_end": "<|end_message|>",
 "content_start": "<|message_model|><|content_text|>", "content_end": "<|end_message|>",
 "call":
   "<|message_model|>{name}<|content_invoke_tool_json|> { \"name\": \"{name_again}\", \"args\": {arguments} }<|end_message|>",
 "untagged": true},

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
      ReplyFormat format = read_reply_format(description);
      // A caller's tags are trimmed, but a model may have learnt one with a space before it.
      if (format.reasoning) format.reasoning->start = description["reasoning_start"];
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

Markup parse_markup(std::string_view text, std::string_view field,
                    std::initializer_list<PartKind> required,
                    std::initializer_list<PartKind> allowed) {
  Markup form = split_markup(text);
  const auto* next = required.begin();
  bool in_optional = false;
  for (const auto& [kind, spelling] : form) {
    if (kind == PartKind::word || kind == PartKind::gap) continue;
    if (kind == (in_optional ? PartKind::optional_end : PartKind::optional_begin)) {
      in_optional = !in_optional;
    } else if (!in_optional && next != required.end() && kind == *next) {
      ++next;
    } else if (std::ranges::count(allowed, kind) == 0) {
      fail(ErrorKind::invalid_argument, "{} has {} where it cannot stand", field, spelling);
    }
  }
  if (in_optional) fail(ErrorKind::invalid_argument, "{} has {{? without ?}}", field);
  if (next != required.end()) {
    fail(ErrorKind::invalid_argument, "{} lacks {}", field, spelling_of(*next));
  }
  return form;
}

std::size_t find_part(const Markup& form, PartKind kind) {
  return std::ranges::find(form, kind, &MarkupPart::kind) - form.begin();
}

std::string gap_at(const Markup& form, std::size_t index) {
  return form[index].kind == PartKind::gap ? form[index].text : "";
}

Markup fixed_parts(const Markup& form) {
  Markup kept;
  bool in_optional = false;
  for (const MarkupPart& part : form) {
    if (part.kind == PartKind::optional_begin || part.kind == PartKind::optional_end) {
      in_optional = !in_optional;
    } else if (!in_optional && part.kind != PartKind::gap && part.kind != PartKind::id &&
               part.kind != PartKind::index && part.kind != PartKind::name_again) {
      kept.push_back(part);
    }
  }
  return kept;
}

ReplyFormat read_reply_format(const Json& description) {
  try {
    const JsonReader fields(description, "the description");
    ReplyFormat format = read_fields(fields);
    fields.refuse_unread();
    check_calls(format);
    return format;
  } catch (const Error& error) {
    fail(error.kind(), "reply_format: {}", error.what());
  }
}

std::vector<CallOpener> call_openers(const ReplyFormat& format, std::span<const Tool> tools) {
  if (format.has_section()) return {{fixed_parts(format.section).front().text}};
  std::vector<CallOpener> openers;
  for (std::size_t i = 0; i < format.call.size(); ++i) {
    if (!format.untagged) {
      openers.push_back({fixed_parts(format.call[i]).front().text});
      continue;
    }
    for (const Tool& tool : tools) {
      openers.push_back({opener_text(format.call[i], tool.name), i, tool.name});
    }
  }
  return openers;
}

OpenerParts opener_parts(const Markup& call) {
  const std::size_t name = find_part(call, MarkupPart::Kind::name);
  const std::size_t optional_end = find_part(call, MarkupPart::Kind::optional_end);
  // The word after the name keeps `add` from matching the start of `address`.
  std::size_t end = name + 1;
  while (end < call.size() && call[end - 1].kind != MarkupPart::Kind::word) ++end;
  const bool has_prefix = call.front().kind == MarkupPart::Kind::optional_begin;
  return {has_prefix ? optional_end + 1 : 0, end};
}

std::string opener_prefix(const Markup& call) {
  std::string text;
  for (std::size_t i = 1; i + 1 < opener_parts(call).begin; ++i) text += call[i].text;
  return text;
}

std::string opener_text(const Markup& call, std::string_view function) {
  const auto [begin, end] = opener_parts(call);
  std::string text;
  for (std::size_t i = begin; i < end; ++i) {
    text += call[i].kind == MarkupPart::Kind::name ? function : call[i].text;
  }
  return text;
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
