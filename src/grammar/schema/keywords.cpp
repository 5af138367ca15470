#include "grammar/schema/keywords.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/json_reader.h"
#include "base/strings.h"

namespace lockstep::grammar {

TypeMask judged_types(std::string_view keyword) {
  static const auto masks = [] {
    std::unordered_map<std::string_view, TypeMask> table;
    const auto add = [&](TypeMask mask, std::string_view keywords) {
      for (const std::string_view name : words(keywords)) table.emplace(name, mask);
    };
    add(kEveryType,
        "$ref $dynamicRef $recursiveRef allOf anyOf oneOf not if then else type enum const");
    add(kNumberType, "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf");
    add(kStringType, "minLength maxLength pattern format");
    add(kArrayType,
        "items prefixItems additionalItems unevaluatedItems minItems maxItems contains minContains "
        "maxContains uniqueItems");
    add(kObjectType,
        "properties patternProperties additionalProperties unevaluatedProperties required "
        "propertyNames minProperties maxProperties dependencies dependentRequired "
        "dependentSchemas");
    return table;
  }();
  const auto found = masks.find(keyword);
  return found == masks.end() ? 0 : found->second;
}

bool is_among(std::string_view keyword, std::initializer_list<std::string_view> keywords) {
  return std::ranges::find(keywords, keyword) != keywords.end();
}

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
  if (is_among(key, {"const", "enum", "default", "examples"})) return JsonRole::instance;
  if (is_among(key, {"properties", "patternProperties", "$defs", "definitions", "dependencies",
                     "dependentSchemas"})) {
    return JsonRole::schemas_by_name;
  }
  return judged_types(key) != 0 || key == "contentSchema" ? JsonRole::schema : JsonRole::unknown;
}

Keywords::Keywords(const Json& schema, int draft, const UncheckedLists& lists) : schema_(schema) {
  if (const auto list = lists.find(&schema); list != lists.end()) {
    listed_.insert(list->second.begin(), list->second.end());
  }
  if (const Json* list = optional_field(schema, kUncheckedKeyword)) {
    JsonReader(*list, std::string(kUncheckedKeyword)).each([&](const JsonReader& name) {
      listed_.insert(name.text());
    });
  }
  // Up to draft 7, a `$ref` replaces its siblings. An unchecked one leaves the type, so that the
  // arguments of a call stay an object.
  const bool only_reference = draft <= 7 && schema.contains("$ref");
  const std::string_view spared = listed_.contains("$ref") ? "type" : "$ref";
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (only_reference && keyword != "$ref" && keyword != spared) continue;
    if (draft == 3 && is_among(keyword, {"extends", "disallow", "divisibleBy"})) {
      refuse_keyword(keyword, "only draft 3 has it");
    }
    if (judged_types(keyword) == 0) continue;
    (listed_.contains(keyword) ? unchecked_ : entries_).emplace_back(keyword, &value);
  }
}

bool Keywords::has(std::string_view keyword) const {
  const auto is_it = [&](const auto& entry) { return entry.first == keyword; };
  return std::ranges::any_of(entries_, is_it) || std::ranges::any_of(unchecked_, is_it);
}

bool Keywords::is_unchecked(std::string_view keyword, std::string_view entry) const {
  return !listed_.empty() && listed_.contains(fmt::format("{}/{}", keyword, entry));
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
  return value != nullptr && JsonReader(*value, std::string(keyword)).boolean();
}

void reject_keyword(std::string_view keyword, const Json& value, std::string_view expected) {
  fail(ErrorKind::invalid_argument, "the schema's '{}' has {:.100}; expected {}", keyword,
       dump_json(value), expected);
}

}  // namespace lockstep::grammar
