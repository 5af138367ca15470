// A result in format 1 holds a chat's output and its parsed reply, but not the layout that led from
// one to the other. Most of the layout follows from the request's parameters. For the rest there
// are few possibilities, so each is tried.

#include "protocol/record/format_1.h"

#include <algorithm>

#include "api/generation_state.h"
#include "base/json_reader.h"
#include "base/strings.h"
#include "chat/reply/format.h"
#include "chat/reply/layout.h"
#include "grammar/compiler.h"
#include "grammar/upgrade.h"
#include "options/tables.h"
#include "protocol/record/fields.h"
#include "protocol/result.h"
#include "sampling/ban_queue.h"

namespace lockstep::protocol {
namespace {

JsonReader saved_field(const Json& object, std::string_view name) {
  return JsonReader(object, "the result")[name];
}

const Json& calls_in(const Json& fields) {
  static const Json none = Json::array();
  const JsonReader calls = saved_field(fields, "message")["tool_calls"];
  return calls ? calls.array() : none;
}

const std::string& function_field(const Json& call, std::string_view name) {
  return saved_field(call, "function")[name].text();
}

/// An empty object if the call was cut short.
Json arguments_of(const Json& call) {
  try {
    return JsonReader::parse(function_field(call, "arguments"), "arguments").object();
  } catch (const Error&) {
    return Json::object();
  }
}

/// Tools under which the saved calls could have been read: each argument has the types that it was
/// seen with. `others` is the schema for the arguments of a call that was cut short.
std::vector<Tool> tools_for_calls(const Json& calls, const Json& others) {
  Json properties = Json::object();  // by function
  for (const Json& call : calls) {
    Json& known = properties[function_field(call, "name")];
    if (known.is_null()) known = Json::object();
    const Json arguments = arguments_of(call);
    for (const auto& [name, value] : arguments.items()) {
      known[name]["type"].push_back(value.type_name());
    }
  }
  // An output may also have been cut short before its call had a name.
  if (properties.empty()) properties["unnamed"] = Json::object();
  std::vector<Tool> tools;
  for (const auto& [name, known] : properties.items()) {
    const Json schema = {{"properties", known}, {"additionalProperties", others}};
    tools.push_back({.name = name, .parameters = dump_json(schema)});
  }
  return tools;
}

/// Replaces each layout by one copy for each of the values.
template <class Value>
void try_each(std::vector<chat::ReplyLayout>& layouts, Value chat::ReplyLayout::*member,
              const std::vector<Value>& values) {
  std::vector<chat::ReplyLayout> varied;
  for (const chat::ReplyLayout& layout : layouts) {
    for (const Value& value : values) varied.emplace_back(layout).*member = value;
  }
  layouts = std::move(varied);
}

/// The usual ones come first.
std::vector<chat::ReplyLayout> possible_layouts(const PinnedRequest& request,
                                                const Completion& completion, const Json& saved) {
  using chat::ReplyLayout;
  using jinja::Origin;
  const Params& params = request.params;

  // The generation prompt is the opening and the prefill, and the accumulated text is the prefill
  // and the output.
  const std::string& start = *params.generation_prompt;
  const std::size_t accumulated = saved_field(saved, "accumulated_text").text_or().size();
  const std::size_t prefill_bytes =
      std::min(start.size(), accumulated - std::min(accumulated, completion.text.size()));
  const std::string prefill = start.substr(start.size() - prefill_bytes);
  std::vector<ReplyLayout> layouts = {{.opening = start.substr(0, start.size() - prefill_bytes)}};
  if (!prefill.empty()) {
    try_each(layouts, &ReplyLayout::prefill,
             {{prefill, Origin::trusted}, {prefill, Origin::caller}});
  }

  const std::vector<std::string>& ends = params.reasoning_budget_end_tags;
  const chat::ReasoningTags tags = {std::string(trim(*params.reasoning_budget_start_tag)),
                                    ends.empty() ? "" : std::string(trim(ends.front()))};
  if (!tags.start.empty() && !tags.end.empty()) {
    try_each(layouts, &ReplyLayout::reasoning, {tags, std::nullopt});
  }
  using enum ReasoningFormat;
  try_each(
      layouts, &ReplyLayout::reasoning_format,
      request.reasoning_is_parsed ? std::vector{automatic, deepseek_legacy} : std::vector{none});
  if (params.grammar_type == GrammarType::tool_calls) {
    const Json& calls = calls_in(saved);
    try_each(layouts, &ReplyLayout::constrains_content, {false, true});
    try_each(layouts, &ReplyLayout::tools,
             {tools_for_calls(calls, true), tools_for_calls(calls, {{"type", "string"}}), {}});
  }
  return layouts;
}

bool is_written_in(std::string_view text, const Json& value) {
  if (value.is_structured()) {
    return std::all_of(value.begin(), value.end(),
                       [&](const Json& item) { return is_written_in(text, item); });
  }
  return contains(text, dump_json(value)) ||
         (value.is_string() && contains(text, value.get_ref<const std::string&>()));
}

bool reply_is_written_in(std::string_view text, const Json& saved) {
  const Json& message = saved_field(saved, "message").object();
  const auto call_is_written = [&](const Json& call) {
    return is_written_in(text, Json::array({function_field(call, "name"), arguments_of(call)}));
  };
  const Json& calls = calls_in(saved);
  return std::all_of(calls.begin(), calls.end(), call_is_written) &&
         is_written_in(text, Json::array({saved_field(saved, "content").text_or(),
                                          saved_field(message, "content").text_or(),
                                          saved_field(message, "reasoning_content").text_or()}));
}

}  // namespace

void upgrade_format_1(Params& params) {
  params.json_additional_properties = true;
  params.json_max_digits = 0;
  params.limit_ambiguity = false;
  if (!params.json_schema->empty()) {
    params.json_schema = grammar::upgrade_format_1_schema(*params.json_schema);
  }
  if (!params.grammar->empty()) {
    params.grammar = grammar::upgrade_format_1_gbnf(*params.grammar);
    // The setting did not reach the schemas in a grammar.
    params.json_max_whitespace = grammar::kDefaultMaxWhitespace;
  }
  if (sampling::bans_text(params) && params.banbuffer_size == 0) {
    const double most = options::table<Params>().find("banbuffer_size")->range.max;
    params.banbuffer_size = static_cast<int>(
        std::min(sampling::usual_ban_window(params), static_cast<std::size_t>(most)));
  }
}

std::optional<Json> reply_fields_of_format_1(const Generation& replay, const Completion& completion,
                                             const Json& saved) {
  const tokenizer::Tokenizer& tokenizer = replay.implementation().tokenizer.implementation();
  const Json& saved_calls = calls_in(saved);
  std::vector<chat::ReplyLayout> layouts = possible_layouts(replay.request(), completion, saved);
  const std::string whole_text = layouts.front().prefill.str() + completion.text;

  std::optional<Json> nearest;
  bool some_format_finds_calls = false;
  std::vector<std::string> formats = chat::known_format_names();
  std::stable_partition(formats.begin(), formats.end(),
                        [](const auto& name) { return name == chat::kGenericFormat; });
  for (const std::string& format : formats) {
    for (chat::ReplyLayout& layout : layouts) {
      layout.format = format;
      Json fields = reply_fields(chat::make_syntax(layout, tokenizer), completion, 0);
      const std::size_t calls = calls_in(fields).size();
      for (std::size_t i = 0; i < std::min(calls, saved_calls.size()); ++i) {
        fields["message"]["tool_calls"][i]["id"] = saved_field(saved_calls[i], "id").text();
      }
      const auto is_saved = [&](const char* name) {
        return !saved.contains(name) || !first_difference(saved[name], fields[name]);
      };
      const bool fits = is_saved("content") && is_saved("message");
      // The wrong format can pass over a call as if it were markup. So a reading in which a call
      // could be and none is counts only if no other format finds one.
      if (fits && (calls > 0 || layout.tools.empty())) return fields;
      if (!some_format_finds_calls && (fits || calls > 0 || !nearest)) nearest = std::move(fields);
      some_format_finds_calls |= calls > 0;
    }
  }
  const bool has_own_format = replay.request().params.grammar_type == GrammarType::tool_calls &&
                              !saved_calls.empty() && !some_format_finds_calls &&
                              reply_is_written_in(whole_text, saved);
  return has_own_format ? std::nullopt : nearest;
}

}  // namespace lockstep::protocol
