// Turns parameters that are written one by one, with or without quotes, into a JSON object.

#include "chat/reply/arguments.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "chat/reply/graph.h"
#include "chat/strings.h"
#include "chat/trial.h"

namespace lockstep::chat {
namespace {

void append_all_escaped(std::string_view text, std::string& out) {
  for (const char byte : text) append_escaped(byte, out);
}

void append_quoted(std::string_view text, std::string& out) {
  out += '"';
  append_all_escaped(text, out);
  out += '"';
}

std::string_view schema_text(const ReplyRules& rules, std::string_view function) {
  const auto found = rules.schemas.find(function);
  if (found == rules.schemas.end() || found->second.empty()) return "{}";
  return found->second;
}

}  // namespace

ArgumentsWriter::ArgumentsWriter(const ReplyRules& rules, std::string_view function)
    : rules_(rules), schema_(schema_text(rules, function)), json_(rules.values, rules.tokens) {}

void ArgumentsWriter::begin_parameter(std::string_view key, std::optional<bool> is_string,
                                      std::string& out) {
  out += std::exchange(has_parameter_, true) ? ", " : "{";
  append_quoted(key, out);
  out += ": ";
  if (!rules_.raw_strings) return;

  constexpr SchemaTypes::Types string = SchemaTypes::kString;
  SchemaTypes::Place place = schema_.member(schema_.root(), key);
  types_ = schema_.at(place);
  reading_ = is_string.value_or(types_ == string)              ? Reading::string
             : rules_.elements                                 ? Reading::elements
             : is_string.has_value() || (types_ & string) == 0 ? Reading::json
                                                               : Reading::either;
  before_prefix_ = true;
  suffix_ = rules_.value_suffix;
  if (reading_ == Reading::string) out += '"';
  if (reading_ == Reading::elements) elements_.push_back({std::move(place)});
}

void ArgumentsWriter::push(std::string_view text, std::string& out) {
  if (reading_ == Reading::string || reading_ == Reading::either) return push_raw(text, out);
  for (const char byte : text) {
    if (reading_ == Reading::elements) {
      push_element_byte(byte, out);
    } else if (json_.is_open() || !is_space(byte)) {
      json_.push(byte, out);
    }
  }
}

void ArgumentsWriter::push_raw(std::string_view text, std::string& out) {
  rules_.tokens.append_decoded(text, raw_);
  if (const std::string& prefix = rules_.value_prefix; before_prefix_) {
    if (raw_.size() < prefix.size() && prefix.starts_with(raw_)) return;
    before_prefix_ = false;
    if (raw_.starts_with(prefix)) {
      raw_.erase(0, prefix.size());
      in_cdata_ = rules_.cdata;
    }
    if (in_cdata_) {
      suffix_ = kCdataEnd;
      if (std::exchange(reading_, Reading::string) == Reading::either) out += '"';
    }
  }
  if (raw_.ends_with(kCdataEnd)) in_cdata_ = false;
  if (reading_ == Reading::string) pass_on_raw(out);
}

void ArgumentsWriter::pass_on_raw(std::string& out) {
  std::size_t held = std::min(suffix_.size(), raw_.size());
  while (!raw_.ends_with(suffix_.substr(0, held))) --held;
  append_all_escaped(std::string_view(raw_).substr(0, raw_.size() - held), out);
  raw_.erase(0, raw_.size() - held);
}

void ArgumentsWriter::push_element_byte(char byte, std::string& out) {
  if (!tag_) {
    std::string text;
    if (tag_starts_.push(rules_.elements.value().tag_start, byte, text)) tag_.emplace();
    return rules_.tokens.append_decoded(text, raw_);
  }
  if (byte != '>') return rules_.tokens.append_decoded({&byte, 1}, *tag_);
  const std::string name = std::move(*tag_);
  tag_.reset();
  if (!name.starts_with('/')) {
    open_element(name, out);
  } else if (elements_.size() > 1) {
    close_element(out);
  }
}

void ArgumentsWriter::open_element(std::string_view name, std::string& out) {
  raw_.clear();
  Element& parent = elements_.back();
  if (parent.children == 0) {
    parent.is_array = name == rules_.elements.value().item &&
                      (schema_.at(parent.place) & SchemaTypes::kArray) != 0;
  }
  out += parent.children > 0 ? ", " : parent.is_array ? "[" : "{";
  if (!parent.is_array) {
    append_quoted(name, out);
    out += ": ";
  }
  const std::size_t index = parent.children++;
  elements_.push_back(
      {parent.is_array ? schema_.item(parent.place, index) : schema_.member(parent.place, name)});
}

void ArgumentsWriter::close_element(std::string& out) {
  rules_.tokens.append_decoded(tag_starts_.take_held(), raw_);
  const std::string text = std::exchange(raw_, {});
  const Element element = std::move(elements_.back());
  elements_.pop_back();
  const SchemaTypes::Types types = schema_.at(element.place);
  if (element.children > 0) {
    out += element.is_array ? ']' : '}';
  } else if (!text.empty() || (types & SchemaTypes::kString) != 0) {
    write_typed(text, types, out);
  } else {
    out += (types & SchemaTypes::kArray) != 0    ? "[]"
           : (types & SchemaTypes::kObject) != 0 ? "{}"
                                                 : "null";
  }
}

void ArgumentsWriter::end_parameter(std::string& out) {
  if (reading_ == Reading::json) return json_.finish(out);
  if (reading_ == Reading::elements) return close_element(out);
  std::string text = std::exchange(raw_, {});
  if (text.ends_with(suffix_)) text.resize(text.size() - suffix_.size());
  if (reading_ == Reading::either) return write_typed(text, types_, out);
  append_all_escaped(text, out);
  out += '"';
}

void ArgumentsWriter::end_parameters(std::string& out) const { out += has_parameter_ ? "}" : "{}"; }

void ArgumentsWriter::write_typed(std::string_view text, SchemaTypes::Types types,
                                  std::string& out) const {
  std::string json;
  JsonTranscoder transcoder(rules_.values, rules_.tokens);
  for (const char byte : text) transcoder.push(byte, json);
  transcoder.finish(json);
  const std::optional<Json> value = try_parse_json(json);
  if (value && !value->is_string() && (SchemaTypes::type_of(*value) & types) != 0) {
    out += json;
  } else {
    append_quoted(text, out);
  }
}

}  // namespace lockstep::chat
