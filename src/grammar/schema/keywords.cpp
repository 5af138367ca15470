#include "grammar/schema/keywords.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/json_fields.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {
namespace {

bool is_assertion(std::string_view keyword) {
  // clang-format off
  static const std::unordered_set<std::string_view> assertions{
      "$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
      "type", "enum", "const",
      "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
      "minLength", "maxLength", "pattern", "format",
      "items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems",
      "contains", "minContains", "maxContains", "uniqueItems",
      "properties", "patternProperties", "additionalProperties", "unevaluatedProperties",
      "required", "propertyNames", "minProperties", "maxProperties",
      "dependencies", "dependentRequired", "dependentSchemas"};
  // clang-format on
  return assertions.contains(keyword);
}

}  // namespace

int declared_draft(const Json& root) {
  const auto uri = root.find("$schema");
  if (uri == root.end() || !uri->is_string()) return 2020;
  for (const int draft : {3, 4, 6, 7}) {
    const std::string name = fmt::format("json-schema.org/draft-0{}/", draft);
    if (uri->get_ref<const std::string&>().find(name) != std::string::npos) return draft;
  }
  return 2020;
}

bool is_open_schema(const Json& schema) { return schema == true || schema == Json::object(); }

JsonRole member_role(JsonRole parent, std::string_view key) {
  if (parent == JsonRole::schemas_by_name) return JsonRole::schema;
  if (parent != JsonRole::schema) return parent;
  const auto is_any = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, key) != names.end();
  };
  if (is_any({"const", "enum", "default", "examples"})) return JsonRole::instance;
  if (is_any({"properties", "patternProperties", "$defs", "definitions", "dependencies",
              "dependentSchemas"})) {
    return JsonRole::schemas_by_name;
  }
  return is_assertion(key) || key == "contentSchema" ? JsonRole::schema : JsonRole::unknown;
}

Keywords::Keywords(const Json& schema, int draft) {
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (draft <= 7 && keyword == "$ref") {  // These drafts say that it replaces its siblings.
      entries_ = {{keyword, &value}};
      return;
    }
    if (draft == 3 && (keyword == "extends" || keyword == "disallow" || keyword == "divisibleBy")) {
      refuse_keyword(keyword, "only draft 3 has it");
    }
    if (is_assertion(keyword)) entries_.emplace_back(keyword, &value);
  }
}

const Json* Keywords::find(std::string_view keyword) const {
  for (const auto& [name, value] : entries_) {
    if (name == keyword) return value;
  }
  return nullptr;
}

std::uint32_t Keywords::count(std::string_view keyword, std::uint32_t absent) const {
  const Json* value = find(keyword);
  if (value == nullptr) return absent;
  const double number = value->is_number() ? value->get<double>() : -1;
  if (number < 0 || number != std::floor(number)) {
    reject_keyword(keyword, *value, "a whole number, zero or more");
  }
  if (number >= kUnbounded && absent != kUnbounded) {
    reject_keyword(keyword, *value, "less than 4294967295");
  }
  return static_cast<std::uint32_t>(std::min<double>(number, kUnbounded));
}

bool Keywords::flag(std::string_view keyword) const {
  const Json* value = find(keyword);
  return value != nullptr && as_boolean(*value, keyword);
}

void reject_keyword(std::string_view keyword, const Json& value, std::string_view expected) {
  fail(ErrorKind::invalid_argument, "the schema's '{}' has {:.100}; expected {}", keyword,
       dump_json(value), expected);
}

}  // namespace lockstep::grammar
