#include "chat/reply/values.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "chat/strings.h"
#include "grammar/schema/references.h"

namespace lockstep::chat {

void append_escaped(char byte, std::string& out) {
  if (const auto at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
    out += {'\\', "\"\\nrt"[at]};
  } else if (static_cast<unsigned char>(byte) < 0x20) {
    out += fmt::format("\\u{:04x}", static_cast<int>(byte));
  } else {
    out += byte;
  }
}

void JsonTranscoder::push(char byte, std::string& out) {
  std::string coded;
  bool at_delimiter = false;
  if (quote_ == Quote::none || quote_ == Quote::delimiter) {
    at_delimiter = delimiters_.push(syntax_->string_delimiter, byte, coded).has_value();
  } else {
    coded = byte;
  }
  std::string text;
  tokens_->append_decoded(coded, text);
  for (const char one : text) push_text(one, out);
  if (!at_delimiter) return;
  quote_ = quote_ == Quote::none ? Quote::delimiter : Quote::none;
  expects_key_ = false;
  out += '"';
}

void JsonTranscoder::finish(std::string& out) {
  out += word_ == "True" ? "true" : word_ == "False" ? "false" : word_ == "None" ? "null" : word_;
  word_.clear();
}

void JsonTranscoder::push_text(char byte, std::string& out) {
  if (quote_ == Quote::delimiter) return append_escaped(byte, out);
  if (quote_ != Quote::none) return push_quoted(byte, out);
  const bool in_bare_key =
      expects_key_ && syntax_->bare_keys && (!word_.empty() || (!is_space(byte) && byte != '}'));
  if (!in_bare_key) return push_structure(byte, out);
  if (byte != ':') return append_escaped(byte, word_);
  out += fmt::format("\"{}\":", trim(word_));
  word_.clear();
  expects_key_ = false;
}

void JsonTranscoder::push_quoted(char byte, std::string& out) {
  if (std::exchange(after_backslash_, false)) {
    if (byte != '\'') out += '\\';
    out += byte;
  } else if (byte == '\\') {
    after_backslash_ = true;
  } else if (byte == static_cast<char>(quote_)) {
    quote_ = Quote::none;
    out += '"';
  } else {
    append_escaped(byte, out);
  }
}

void JsonTranscoder::push_structure(char byte, std::string& out) {
  if (!is_space(byte) && std::string_view("{}[],:\"'").find(byte) == std::string_view::npos) {
    word_ += byte;
    return;
  }
  finish(out);
  out += byte == '\'' ? '"' : byte;
  if (is_space(byte)) return;
  if (byte == '"' || byte == '\'') quote_ = static_cast<Quote>(byte);
  if (byte == '{' || byte == '[') containers_ += byte;
  if ((byte == '}' || byte == ']') && !containers_.empty()) containers_.pop_back();
  expects_key_ = byte == '{' || (byte == ',' && containers_.ends_with('{'));
}

/// It does not validate the schema, since the grammar compiler refuses one that is wrong.
class ParameterTypes::Resolver {
 public:
  explicit Resolver(const Json& root) : root_(root), references_(root) {}

  Types types(const Json& schema, int depth = 0) {
    if (!schema.is_object() || depth == kMaxDepth) return kAny;
    // The first entry also ends a cycle of references.
    if (const auto [known, is_new] = types_.emplace(&schema, kAny); !is_new) return known->second;
    Types allowed = own_types(schema);
    for (const Json* part : conjuncts(schema)) allowed &= types(*part, depth + 1);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      const Json* choices = optional_field(schema, keyword);
      if (choices == nullptr) continue;
      Types any = 0;
      for (const Json& choice : *choices) any |= types(choice, depth + 1);
      allowed &= any;
    }
    return types_[&schema] = allowed;
  }

  /// Adds the properties of the root and of every schema that it is combined from.
  void add_properties(ParameterTypes& result) {
    std::unordered_set<const Json*> seen;
    for (std::vector<const Json*> waiting = {&root_}; !waiting.empty();) {
      const Json& schema = *waiting.back();
      waiting.pop_back();
      if (!seen.insert(&schema).second) continue;
      for (const Json* part : conjuncts(schema)) waiting.push_back(part);
      add_items(schema, "anyOf", waiting);
      add_items(schema, "oneOf", waiting);
      if (const Json* properties = optional_field(schema, "properties")) {
        for (const auto& property : properties->items()) {
          result.declared_[property.key()] |= types(property.value());
        }
      }
    }
  }

 private:
  static constexpr int kMaxDepth = 128;

  static void add_items(const Json& schema, const char* keyword, std::vector<const Json*>& out) {
    if (const Json* list = optional_field(schema, keyword)) {
      for (const Json& item : *list) out.push_back(&item);
    }
  }

  static Types named(const Json& name) {
    constexpr std::pair<const char*, Types> kNames[] = {
        {"string", kString}, {"integer", kInteger}, {"number", kInteger | kFraction},
        {"null", kNull},     {"boolean", kBoolean}, {"array", kArray},
        {"object", kObject}};
    for (const auto& [spelling, types] : kNames) {
      if (name == spelling) return types;
    }
    return kAny;
  }

  static Types own_types(const Json& schema) {
    // Iterating over a scalar gives that one value.
    const auto any_of = [&](const char* keyword, Types (*types_of)(const Json&)) {
      const Json* items = optional_field(schema, keyword);
      if (items == nullptr) return kAny;
      Types any = 0;
      for (const Json& item : *items) any |= types_of(item);
      return any;
    };
    const Types constant = schema.contains("const") ? type_of(schema["const"]) : kAny;
    return any_of("type", named) & any_of("enum", type_of) & constant;
  }

  std::vector<const Json*> conjuncts(const Json& schema) {
    std::vector<const Json*> parts;
    add_items(schema, "allOf", parts);
    const Json* reference = optional_field(schema, "$ref");
    if (reference == nullptr || !reference->is_string()) return parts;
    const Json* target = references_.find(schema, reference->get_ref<const std::string&>());
    if (target != nullptr) parts.push_back(target);
    return parts;
  }

  const Json& root_;
  grammar::References references_;
  std::unordered_map<const Json*, Types> types_;
};

ParameterTypes::ParameterTypes(const Json& schema) {
  Resolver resolver(schema);
  resolver.add_properties(*this);
  const Json* others = optional_field(schema, "additionalProperties");
  if (others != nullptr && !schema.contains("patternProperties")) others_ = resolver.types(*others);
}

ParameterTypes::Types ParameterTypes::of(std::string_view parameter) const {
  const auto found = declared_.find(parameter);
  return found != declared_.end() ? found->second : others_;
}

ParameterTypes::Types ParameterTypes::type_of(const Json& value) {
  if (value.is_number()) {
    return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

}  // namespace lockstep::chat
