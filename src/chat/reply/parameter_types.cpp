#include "chat/reply/parameter_types.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/json_fields.h"
#include "grammar/schema/references.h"

namespace lockstep::chat {

/// Judges nothing: the grammar compiler refuses a schema that is wrong.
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
