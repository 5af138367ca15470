#include "chat/reply/arguments_writer.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "chat/strings.h"

namespace lockstep::chat {
namespace {

void append_all_escaped(std::string_view text, std::string& out) {
  for (const char byte : text) append_escaped(byte, out);
}

}  // namespace

ArgumentsWriter::ArgumentsWriter(const ReplyRules& rules, std::string_view function)
    : rules_(&rules), json_(rules.values, rules.tokens) {
  if (const auto found = rules.types.find(function); found != rules.types.end()) {
    declared_ = &found->second;
  }
}

void ArgumentsWriter::begin_parameter(std::string_view key, std::optional<bool> is_string,
                                      std::string& out) {
  out += std::exchange(has_parameter_, true) ? ", \"" : "{\"";
  append_all_escaped(key, out);
  out += "\": ";
  if (!rules_->raw_strings) return;

  constexpr ParameterTypes::Types string = ParameterTypes::kString;
  types_ = declared_ != nullptr ? declared_->of(key) : ParameterTypes::kAny;
  reading_ = is_string.value_or(types_ == string)              ? Reading::string
             : is_string.has_value() || (types_ & string) == 0 ? Reading::json
                                                               : Reading::either;
  before_prefix_ = true;
  if (reading_ == Reading::string) out += '"';
}

void ArgumentsWriter::push(std::string_view text, std::string& out) {
  if (reading_ == Reading::json) {
    for (const char byte : text) {
      if (json_.is_open() || !is_space(byte)) json_.push(byte, out);
    }
    return;
  }
  rules_->tokens.append_decoded(text, raw_);
  if (const std::string& prefix = rules_->value_prefix; before_prefix_) {
    if (raw_.size() < prefix.size() && prefix.starts_with(raw_)) return;
    if (raw_.starts_with(prefix)) raw_.erase(0, prefix.size());
    before_prefix_ = false;
  }
  if (reading_ == Reading::string) pass_on_raw(out);
}

void ArgumentsWriter::pass_on_raw(std::string& out) {
  const std::string_view suffix = rules_->value_suffix;
  std::size_t held = std::min(suffix.size(), raw_.size());
  while (!raw_.ends_with(suffix.substr(0, held))) --held;
  append_all_escaped(std::string_view(raw_).substr(0, raw_.size() - held), out);
  raw_.erase(0, raw_.size() - held);
}

void ArgumentsWriter::end_parameter(std::string& out) {
  if (reading_ == Reading::json) return json_.finish(out);
  std::string text = std::exchange(raw_, {});
  if (text.ends_with(rules_->value_suffix)) text.resize(text.size() - rules_->value_suffix.size());
  if (reading_ == Reading::either) {
    const std::optional<std::string> json = as_other_type(text);
    out += json.value_or("\"");
    if (json) return;
  }
  append_all_escaped(text, out);
  out += '"';
}

void ArgumentsWriter::end_parameters(std::string& out) const { out += has_parameter_ ? "}" : "{}"; }

std::optional<std::string> ArgumentsWriter::as_other_type(std::string_view text) const {
  std::string json;
  JsonTranscoder transcoder(rules_->values, rules_->tokens);
  for (const char byte : text) transcoder.push(byte, json);
  transcoder.finish(json);
  try {
    const auto type = ParameterTypes::type_of(parse_json(json, "a parameter"));
    if (type != ParameterTypes::kString && (type & types_) != 0) return json;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is a string, then
  }
  return std::nullopt;
}

}  // namespace lockstep::chat
