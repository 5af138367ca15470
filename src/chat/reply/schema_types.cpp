// Follows a schema's references and combinations to find the types of a value.

#include "chat/reply/schema_types.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "chat/trial.h"

namespace lockstep::chat {
namespace {

using Types = SchemaTypes::Types;

constexpr int kMaxSchemaDepth = 128;

void add_items(const Json& schema, const char* keyword, std::vector<const Json*>& out) {
  if (const Json* list = optional_field(schema, keyword)) {
    for (const Json& item : *list) out.push_back(&item);
  }
}

Types types_named(const Json& name) {
  constexpr std::pair<const char*, Types> kNames[] = {
      {"string", SchemaTypes::kString},
      {"integer", SchemaTypes::kInteger},
      {"number", SchemaTypes::kInteger | SchemaTypes::kFraction},
      {"null", SchemaTypes::kNull},
      {"boolean", SchemaTypes::kBoolean},
      {"array", SchemaTypes::kArray},
      {"object", SchemaTypes::kObject}};
  for (const auto& [spelling, types] : kNames) {
    if (name == spelling) return types;
  }
  return SchemaTypes::kAny;
}

Types own_types(const Json& schema) {
  // Iterating over a scalar gives that one value.
  const auto any_of = [&](const char* keyword, Types (*types_of)(const Json&)) {
    const Json* items = optional_field(schema, keyword);
    if (items == nullptr) return SchemaTypes::kAny;
    Types any = 0;
    for (const Json& item : *items) any |= types_of(item);
    return any;
  };
  const Types constant =
      schema.contains("const") ? SchemaTypes::type_of(schema["const"]) : SchemaTypes::kAny;
  return any_of("type", types_named) & any_of("enum", SchemaTypes::type_of) & constant;
}

}  // namespace

SchemaTypes::SchemaTypes(std::string_view schema)
    : root_(try_parse_json(schema).value_or(Json::object())), references_(root_) {}

SchemaTypes::Place SchemaTypes::member(const Place& object, std::string_view key) {
  Place declared;
  for (const Json* schema : with_parts(object)) {
    const Json* properties = optional_field(*schema, "properties");
    const Json* property = properties != nullptr ? optional_field(*properties, key) : nullptr;
    if (property != nullptr) declared.push_back(property);
  }
  if (!declared.empty()) return declared;
  Place others;
  for (const Json* schema : with_parts(object)) {
    if (schema->contains("patternProperties")) return {};
    if (const Json* rest = optional_field(*schema, "additionalProperties")) others.push_back(rest);
  }
  return others;
}

SchemaTypes::Place SchemaTypes::item(const Place& array, std::size_t index) {
  Place place;
  for (const Json* schema : with_parts(array)) {
    for (const char* keyword : {"prefixItems", "items", "additionalItems"}) {
      const Json* items = optional_field(*schema, keyword);
      if (items == nullptr || (items->is_array() && index >= items->size())) continue;
      place.push_back(items->is_array() ? &(*items)[index] : items);
      break;
    }
  }
  return place;
}

Types SchemaTypes::at(const Place& place) {
  Types any = place.empty() ? kAny : 0;
  for (const Json* schema : place) any |= types(*schema, 0);
  return any;
}

Types SchemaTypes::type_of(const Json& value) {
  if (value.is_number()) {
    return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

Types SchemaTypes::types(const Json& schema, int depth) {
  if (!schema.is_object() || depth == kMaxSchemaDepth) return kAny;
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

SchemaTypes::Place SchemaTypes::conjuncts(const Json& schema) {
  Place parts;
  add_items(schema, "allOf", parts);
  const Json* reference = optional_field(schema, "$ref");
  if (reference == nullptr || !reference->is_string()) return parts;
  const Json* target = references_.find(schema, reference->get_ref<const std::string&>());
  if (target != nullptr) parts.push_back(target);
  return parts;
}

SchemaTypes::Place SchemaTypes::with_parts(Place schemas) {
  Place all;
  std::unordered_set<const Json*> seen;
  while (!schemas.empty()) {
    const Json& schema = *schemas.back();
    schemas.pop_back();
    if (!seen.insert(&schema).second) continue;
    all.push_back(&schema);
    for (const Json* part : conjuncts(schema)) schemas.push_back(part);
    add_items(schema, "anyOf", schemas);
    add_items(schema, "oneOf", schemas);
  }
  return all;
}

}  // namespace lockstep::chat
