#include "grammar/schema/repair.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/schema/keywords.h"
#include "grammar/schema/references.h"

namespace lockstep::grammar {
namespace {

using Pointer = Json::json_pointer;

/// A keyword's new value, or nothing if it has to go.
using Mended = std::optional<Json>;

/// The JSON type for a name from any programming language. Empty if it is unknown, or means any.
std::string_view json_type(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
      {"string",
       "string str text char character varchar bytes binary date datetime date-time time "
       "uuid url uri email path"},
      {"integer", "integer int uint long short byte bigint i u isize usize"},
      {"number", "number num numeric float double decimal real f"},
      {"boolean", "boolean bool"},
      {"array", "array arr list arraylist tuple set sequence vec vector"},
      {"object", "object obj dict dictionary map hashmap mapping record struct"},
      {"null", "null none nonetype nil void undefined optional"}};
  const std::string_view bare = trim_end(name, "0123456789");  // As in int32.
  for (const auto& [type, aliases] : kAliases) {
    const std::vector<std::string_view> names = words(aliases);
    if (std::ranges::find(names, bare) != names.end()) return type;
  }
  return "";
}

/// Adds the types of a text such as "INT", "str | None", "Optional[int]", "List[str]" or
/// "string[]". False if it may mean any value.
bool add_types(std::string_view text, std::vector<std::string_view>& types) {
  std::string flat = ascii_lower(trim(text));
  if (flat.starts_with("optional[") && flat.ends_with(']')) {
    flat = flat.substr(9, flat.size() - 10) + "|null";
  }
  // Blank out what is in brackets. It describes the members.
  for (std::size_t at = 0, depth = 0; at < flat.size(); ++at) {
    if (depth == 0 && flat.compare(at, 2, "[]") == 0) {
      flat[at++] = '*';
      flat[at] = ' ';
      continue;
    }
    depth += contains("[<(", flat.substr(at, 1)) ? 1 : 0;
    const bool closes = depth > 0 && contains("]>)", flat.substr(at, 1));
    if (depth > 0) flat[at] = ' ';
    depth -= closes ? 1 : 0;
  }
  const std::vector<std::string_view> names = words(flat, " ,|/?");
  for (const std::string_view name : names) {
    if (name == "or") continue;
    const std::string_view type = name.ends_with('*') ? "array" : json_type(name);
    if (type.empty()) return false;
    if (std::ranges::find(types, type) == types.end()) types.push_back(type);
  }
  return !names.empty();
}

Json as_list(const Json& value) { return value.is_array() ? value : Json::array({value}); }

Mended mended_type(const Json& value) {
  if (value.is_null()) return std::nullopt;
  std::vector<std::string_view> types;
  for (const Json& name : as_list(value)) {
    if (!name.is_null() && !name.is_string()) return std::nullopt;
    if (!add_types(name.is_null() ? "null" : name.get<std::string>(), types)) return std::nullopt;
  }
  if (types.empty()) return std::nullopt;
  return Mended(std::in_place,
                types.size() == 1 && !value.is_array() ? Json(types[0]) : Json(types));
}

/// A number, a boolean or a schema that was put in quotes. Any other value comes back as it is.
Json unquoted(const Json& value) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  for (const bool flag : {true, false}) {
    if (equal_ignoring_case(trim(text), flag ? "true" : "false")) return flag;
  }
  try {
    return parse_json(text, "a keyword");
  } catch (const Error&) {
    return value;
  }
}

Mended kept_if(bool is_right, Json value) {
  return is_right ? Mended(std::in_place, std::move(value)) : std::nullopt;
}

Mended mended_count(const Json& given, bool is_minimum) {
  const Json value = unquoted(given);
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || (is_minimum && number >= kUnbounded)) return std::nullopt;
  return kept_if(true, number == std::floor(number)
                           ? value
                           : Json(static_cast<std::uint64_t>(number) + (is_minimum ? 1 : 0)));
}

Json as_names(const Json& value) {
  Json names = Json::array();
  for (const Json& name : as_list(value)) {
    if (name.is_string()) names.push_back(name);
    if (name.is_number()) names.push_back(dump_json(name));
  }
  return names;
}

/// In a schema's place, a text is the name of a type. Anything else that is no schema allows all.
Json as_schema(const Json& given) {
  Json value = unquoted(given);
  if (value.is_object() || value.is_boolean()) return value;
  const Mended type = mended_type(value.is_null() ? given : value);  // "null" names a type.
  return type ? Json{{"type", *type}} : Json::object();
}

/// `properties` written as a list: of names, or of schemas that each have a "name".
Json as_properties(const Json& list) {
  Json properties = Json::object();
  for (const Json& item : list) {
    const Json* name = item.is_object() ? optional_field(item, "name") : &item;
    if (name != nullptr && name->is_string()) {
      properties[name->get<std::string>()] = item.is_object() ? item : Json::object();
    }
  }
  return properties;
}

bool holds_one_schema(std::string_view keyword) {
  return is_among(keyword, {"not", "if", "then", "else", "items", "additionalItems", "contains",
                            "unevaluatedItems", "additionalProperties", "unevaluatedProperties",
                            "propertyNames"});
}

bool holds_schema_list(std::string_view keyword) {
  return is_among(keyword, {"allOf", "anyOf", "oneOf", "prefixItems"});
}

/// For the keywords that hold no schemas.
Mended mended_leaf(std::string_view keyword, const Json& given) {
  if (keyword == "const") return kept_if(true, given);
  if (keyword == "type") return mended_type(given);
  if (is_among(keyword, {"pattern", "format"}) || keyword.starts_with('$')) {
    return kept_if(given.is_string(), given);
  }
  const Json value = unquoted(given);
  if (keyword == "enum") {
    return kept_if(!value.empty() && !value.is_object(), as_list(value.is_array() ? value : given));
  }
  if (keyword == "required") {
    return value.is_boolean() ? kept_if(true, value)
                              : kept_if(value.is_array() || value.is_string(), as_names(value));
  }
  if (keyword == "uniqueItems") return kept_if(value.is_boolean(), value);
  if (keyword == "multipleOf") return kept_if(value.is_number() && value > 0, value);
  if (judged_types(keyword) != kNumberType) return mended_count(given, keyword.starts_with("min"));
  return kept_if(value.is_number() || (value.is_boolean() && keyword.starts_with("excl")), value);
}

class SchemaRepairer {
 public:
  explicit SchemaRepairer(Json& root) : root_(root) {}

  std::vector<SchemaNote> run() {
    if (!root_.is_object()) {
      const Json given = unquoted(root_);
      note("parameters", root_, given.is_object() ? given : Json::object());
      root_ = given.is_object() ? given : Json::object();
    }
    if (const auto type = root_.find("type"); type != root_.end() && *type != "object") {
      replace("type", *type, "object");
    }
    is_draft_3_ = declared_draft(root_) == 3;
    repair(root_);
    try {
      redirect_references();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // A URI is past the limit. The references stay as they are, for loosening to deal with.
    }
    return std::move(notes_);
  }

 private:
  void note(std::string_view keyword, const Json& before, const Mended& after) {
    notes_.push_back({std::string(keyword), place_.to_string(),
                      after ? fmt::format("is read as {:.60}", dump_json(*after)) : "is left out",
                      fmt::format("it is {:.60}", dump_json(before))});
  }

  void note(std::string_view keyword, const Json& before, const Json& after) {
    note(keyword, before, kept_if(true, after));
  }

  void replace(std::string_view keyword, Json& value, Json mended) {
    if (value == mended) return;
    note(keyword, value, mended);
    value = std::move(mended);
  }

  void repair(Json& schema) {
    if (!schema.is_object()) return;
    move_misplaced(schema);
    std::vector<std::string> gone;
    for (auto& [keyword, value] : schema.get_ref<Json::object_t&>()) {
      if (mend(keyword, value)) continue;
      note(keyword, value, Mended());
      gone.push_back(keyword);
    }
    for (const std::string& keyword : gone) schema.erase(keyword);
    if (schema.contains("$ref")) holders_.push_back(place_);
  }

  /// False if the keyword has to go.
  bool mend(const std::string& keyword, Json& value) {
    if (keyword == kUncheckedKeyword) return false;
    if (member_role(JsonRole::schema, keyword) == JsonRole::schemas_by_name ||
        keyword == "dependentRequired") {
      return mend_map(keyword, value);
    }
    if (keyword == "components" && value.contains("schemas")) {  // OpenAPI's `$defs`.
      place_.push_back(keyword);
      mend_map("schemas", value["schemas"]);
      place_.pop_back();
    }
    if (judged_types(keyword) == 0) return true;
    if (holds_schema_list(keyword) || (keyword == "items" && value.is_array())) {
      if (value.is_object()) replace(keyword, value, as_list(value));
      if (!value.is_array() || (value.empty() && keyword.ends_with("Of"))) return false;
      for (std::size_t i = 0; i < value.size(); ++i) descend(keyword, std::to_string(i), value[i]);
    } else if (holds_one_schema(keyword)) {
      // To read these as "any value" would make `not` forbid everything.
      if (value.is_null() ||
          (!value.is_object() && !unquoted(value).is_boolean() && as_schema(value).empty())) {
        return false;
      }
      descend(keyword, std::nullopt, value);
    } else {
      Mended mended = mended_leaf(keyword, value);
      if (!mended) return false;
      replace(keyword, value, std::move(*mended));
    }
    return true;
  }

  bool mend_map(const std::string& keyword, Json& map) {
    if (map.is_string()) replace(keyword, map, unquoted(map));
    if (keyword == "properties" && !map.is_object()) {
      replace(keyword, map, as_properties(map.is_array() ? map : Json::array()));
    }
    if (!map.is_object()) return false;
    for (auto& [name, value] : map.get_ref<Json::object_t&>()) {
      if (keyword.starts_with("dependen") && !value.is_object() && !value.is_boolean()) {
        replace(keyword, value, as_names(value));
        continue;
      }
      if (judged_types(keyword) == 0) definitions_[name].push_back(place_ / keyword / name);
      descend(keyword, name, value);
    }
    return true;
  }

  void descend(const std::string& keyword, const std::optional<std::string>& step, Json& value) {
    if (!value.is_object()) replace(keyword, value, as_schema(value));
    place_.push_back(keyword);
    if (step) place_.push_back(*step);
    repair(value);
    if (step) place_.pop_back();
    place_.pop_back();
  }

  /// Moves what stands under the wrong keyword. The new values are mended afterwards.
  void move_misplaced(Json& schema) {
    const auto move = [&](const char* keyword, const auto& translate) {
      if (!schema.contains(keyword)) return;
      Json condition = translate(schema[keyword]);
      note(keyword, schema[keyword], condition);
      schema.erase(keyword);
      Json& parts = schema["allOf"];
      if (!parts.is_array()) parts = parts.is_object() ? as_list(parts) : Json::array();
      parts.push_back(std::move(condition));
    };
    const auto any_of = [](const Json& types) { return Json{{"anyOf", as_list(types)}}; };
    const auto is_schema = [](const Json& type) { return type.is_object(); };
    if (const Json* type = optional_field(schema, "type");
        type != nullptr &&
        (type->is_object() || std::any_of(type->begin(), type->end(), is_schema))) {
      move("type", any_of);
    }
    if (is_draft_3_) {
      move("extends", [](const Json& bases) { return Json{{"allOf", as_list(bases)}}; });
      move("disallow", [&](const Json& types) { return Json{{"not", any_of(types)}}; });
      move("divisibleBy", [](const Json& divisor) { return Json{{"multipleOf", divisor}}; });
    }
    if (const Json* items = optional_field(schema, "items");
        items != nullptr && items->is_array() && schema.contains("prefixItems")) {
      move("items", [](const Json& list) { return Json{{"prefixItems", list}}; });
    }
    const Json* properties = optional_field(schema, "properties");
    const Json* names = properties != nullptr ? optional_field(*properties, "required") : nullptr;
    if (names != nullptr && names->is_array() && !schema.contains("required")) {
      Json list = *names;
      notes_.push_back({"required", place_.to_string(), "is moved out of 'properties'", ""});
      schema["properties"].erase("required");
      schema["required"] = std::move(list);
    }
  }

  void redirect_references() {
    References references(root_);
    for (const Pointer& holder : holders_) {
      const Json* schema = references.follow(root_, holder.to_string());
      const std::string uri = schema->at("$ref").get<std::string>();
      if (references.find(*schema, uri) != nullptr) continue;
      // A path into another document has nothing to do with the definitions of this one.
      const Uri parts = split_uri(uri);
      if (contains(parts.document, "/") || contains(parts.document, ".")) continue;
      const std::string& path = parts.fragment.empty() ? parts.document : parts.fragment;
      const auto found = definitions_.find(path.substr(path.rfind('/') + 1));
      if (found == definitions_.end()) continue;
      place_ = holder;
      replace("$ref", root_[holder]["$ref"], pointer_fragment(nearest(holder, found->second)));
    }
  }

  /// The definition that shares the longest path with `holder`.
  static std::string nearest(const Pointer& holder, const std::vector<Pointer>& definitions) {
    const std::string from = holder.to_string() + "/";
    const auto shared = [&](const Pointer& definition) {
      const std::string to = definition.to_string();
      return std::ranges::mismatch(from, to).in1 - from.begin();
    };
    return std::ranges::max_element(definitions, {}, shared)->to_string();
  }

  static std::string pointer_fragment(std::string_view pointer) {
    std::string fragment = "#";
    for (const char byte : pointer) fragment += byte == '%' ? "%25" : std::string(1, byte);
    return fragment;
  }

  Json& root_;
  bool is_draft_3_ = false;
  Pointer place_;
  std::vector<Pointer> holders_;                             // Of a `$ref`.
  std::map<std::string, std::vector<Pointer>> definitions_;  // By name.
  std::vector<SchemaNote> notes_;
};

}  // namespace

std::vector<SchemaNote> repair_parameters(Json& schema) { return SchemaRepairer(schema).run(); }

}  // namespace lockstep::grammar
