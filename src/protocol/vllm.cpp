#include "protocol/vllm.h"

#include <string>
#include <string_view>
#include <vector>

#include "options/option.h"

namespace lockstep::protocol {
namespace {

/// Two constraints of different kinds are refused when the parameters are validated.
template <class Value>
void set_constraint(const JsonReader& field, std::string_view own_name, Value value,
                    Setting<Value>& setting) {
  if (value.empty()) field.reject("a constraint that is not empty");
  if (!setting->empty() && *setting != value) {
    fail(ErrorKind::invalid_argument, "{} is given, but the request has a {} already", field.path(),
         own_name);
  }
  setting = std::move(value);
}

/// The fields have the same names inside `structured_outputs` as after the prefix `guided_`.
void read_constraints(const JsonReader& fields, std::string_view prefix, Params& params) {
  const auto field = [&](std::string_view name) {
    return fields[fmt::format("{}{}", prefix, name)];
  };
  if (const JsonReader schema = field("json")) {
    set_constraint(schema, "json_schema", options::json_text(schema), params.json_schema);
  }
  if (const JsonReader any = field("json_object"); any.get_or(false)) {
    set_constraint<std::string>(any, "json_schema", R"({"type":"object"})", params.json_schema);
  }
  if (const JsonReader regex = field("regex")) {
    set_constraint(regex, "regex", regex.text(), params.regex);
  }
  if (const JsonReader choices = field("choice")) {
    set_constraint(choices, "list of choices", choices.get<std::vector<std::string>>(),
                   params.choices);
  }
  if (const JsonReader grammar = field("grammar")) {
    set_constraint(grammar, "grammar", grammar.text(), params.grammar);
  }
  if (const JsonReader gap = field("whitespace_pattern")) {
    if (!gap.text().empty()) {
      gap.reject("an empty pattern, or json_max_whitespace in its place", ErrorKind::unsupported);
    }
    params.json_max_whitespace = 0;
  }
}

void read_structured_outputs(const JsonReader& fields, Params& params) {
  if (!fields) return;
  read_constraints(fields, "", params);
  if (fields["disable_any_whitespace"].get_or(false)) params.json_max_whitespace = 0;
  if (fields["disable_additional_properties"].get_or(false)) {
    params.json_additional_properties = false;
  }
  fields.ignore({"disable_fallback"});
  fields.refuse({"structural_tag"});
  // The caller counts on a guarantee, which a misspelt key would quietly lose.
  fields.refuse_unread();
}

void require_switch(const JsonReader& field, bool value) {
  if (field.get_or(value) != value) field.reject(fmt::to_string(value), ErrorKind::unsupported);
}

}  // namespace

void read_vllm_fields(const JsonReader& body, bool is_chat, Params& params) {
  read_constraints(body, "guided_", params);
  read_structured_outputs(body["structured_outputs"], params);
  if (const JsonReader skips = body["skip_special_tokens"]) params.special = !skips.boolean();
  require_switch(body["add_special_tokens"], !is_chat);
  require_switch(body["include_reasoning"], true);
  if (is_chat) body.refuse({"echo"});
  body.refuse({"allowed_token_ids", "bad_words", "chat_template", "documents",
               "include_stop_str_in_output", "logits_processors", "mm_processor_kwargs",
               "prompt_embeds", "repetition_detection", "structural_tag", "truncate_prompt_tokens",
               "use_beam_search", "watermarking"});
  // The first has an effect only on a beam search, and the second on tokenizers written in Python.
  body.ignore({"length_penalty", "spaces_between_special_tokens", "guided_decoding_backend",
               "priority", "request_id"});
}

}  // namespace lockstep::protocol
