#include "grammar/upgrade.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

#include "base/json_reader.h"
#include "base/strings.h"
#include "grammar/gbnf/reader.h"
#include "grammar/schema/references.h"

namespace lockstep::grammar {
namespace {

/// What lexically_normal() gives on Linux. On Windows it also sees backslashes and drives.
std::string normal_posix_path(std::string_view path) {
  const bool is_rooted = path.starts_with('/');
  std::vector<std::string_view> names;
  bool is_folder = false;
  for (const std::string_view name : words(path, "/")) {
    is_folder = name == "." || name == "..";
    if (name == ".." && !names.empty() && names.back() != "..") {
      names.pop_back();
    } else if (name != "." && (name != ".." || !is_rooted)) {
      names.push_back(name);
    }
  }
  if (names.empty()) return is_rooted ? "/" : ".";
  is_folder = (is_folder || path.ends_with('/')) && names.back() != "..";
  return fmt::format("{}{}{}", is_rooted ? "/" : "", fmt::join(names, "/"), is_folder ? "/" : "");
}

/// The references of a schema as they were resolved for format 1.
class Format1References {
 public:
  struct Use {
    Json* holder;
    std::string base;
  };

  explicit Format1References(Json& root)
      : root_(root), id_keyword_(declared_draft(root) <= 4 ? "id" : "$id"), named_{{"", &root}} {
    index(root, "");
  }

  const std::vector<Use>& uses() const { return uses_; }

  const Json* target(const Use& use, References& pointers) const {
    const std::string& reference = JsonReader(*use.holder, "the schema")["$ref"].text();
    const Uri uri = absolute(use.base, reference);
    const Json* found = find(uri, pointers);
    return found == nullptr && reference.starts_with('#') ? find({"", uri.fragment}, pointers)
                                                          : found;
  }

 private:
  static Uri absolute(const std::string& base, std::string_view reference) {
    auto [document, fragment] = split_uri(reference);
    if (document.empty()) return {base, fragment};
    if (document.starts_with('/')) {
      document.insert(0, base.substr(0, base.find('/', base.find('/') + 1)));
    } else if (document.find(':') >= document.find('/')) {
      document.insert(0, base.substr(0, base.rfind('/') + 1));
    }
    return {normal_posix_path(document), fragment};
  }

  void index(Json& value, const std::string& outer_base) {
    std::string base = outer_base;
    for (const auto& member : value.items()) {
      const std::string& key = member.key();
      const bool is_id = key == id_keyword_ || (&value == &root_ && (key == "id" || key == "$id"));
      if (!member.value().is_string() || (!is_id && key != "$anchor")) continue;
      const Uri uri = absolute(outer_base, (is_id ? "" : "#") + member.value().get<std::string>());
      if (uri.fragment.empty()) base = uri.document;
      named_.emplace(uri.fragment.empty() ? base : uri.document + "#" + uri.fragment, &value);
    }
    if (value.contains("$ref") && value["$ref"].is_string()) uses_.push_back({&value, base});
    for (Json& inner : value) {
      if (inner.is_structured()) index(inner, base);
    }
  }

  const Json* find(const Uri& uri, References& pointers) const {
    const bool is_anchor = !uri.fragment.empty() && !uri.fragment.starts_with('/');
    const auto named = named_.find(is_anchor ? uri.document + "#" + uri.fragment : uri.document);
    if (named == named_.end()) return nullptr;
    return is_anchor ? named->second : pointers.follow(*named->second, uri.fragment);
  }

  const Json& root_;
  std::string_view id_keyword_;
  std::map<std::string, const Json*> named_;
  std::vector<Use> uses_;
};

/// Puts the JSON pointer from `value` to `target` before `fragment`, if `value` holds the target.
bool prepend_pointer(const Json& value, const Json& target, std::string& fragment) {
  if (&value == &target) return true;
  if (!value.is_structured()) return false;
  for (const auto& member : value.items()) {
    if (!prepend_pointer(member.value(), target, fragment)) continue;
    std::string step = "/";
    for (const char byte : member.key()) {
      step += byte == '~' ? "~0" : byte == '/' ? "~1" : byte == '%' ? "%25" : std::string(1, byte);
    }
    fragment.insert(0, step);
    return true;
  }
  return false;
}

void pin_references(Json& schema) {
  const Format1References then(schema);
  References now(schema);
  for (const Format1References::Use& use : then.uses()) {
    const Json* target = then.target(use, now);
    if (target == nullptr ||
        target == now.find(*use.holder, JsonReader(*use.holder, "the schema")["$ref"].text())) {
      continue;
    }
    std::string pointer;
    prepend_pointer(schema, *target, pointer);
    (*use.holder)["$ref"] = fmt::format("{}#{}", kRootUri, pointer);
  }
}

void drop_open_unevaluated(Json& value, JsonRole role) {
  constexpr const char* kKeyword = "unevaluatedProperties";
  if (!value.is_structured() || role == JsonRole::instance) return;
  if (role != JsonRole::schemas_by_name && value.contains(kKeyword) &&
      is_open_schema(value[kKeyword])) {
    value.erase(kKeyword);
  }
  for (const auto& member : value.items()) {
    drop_open_unevaluated(member.value(),
                          value.is_array() ? role : member_role(role, member.key()));
  }
}

/// `keyword` and `json` are those of an extension term.
std::string upgrade_argument(std::string_view keyword, std::string_view json) {
  Json argument = parse_json(json, "a schema of the result");
  const std::string before = dump_json(argument);
  if (keyword == "grammar") {
    argument["text"] = upgrade_format_1_gbnf(JsonReader(argument, "the schema")["text"].text());
  } else if (keyword == "json" || (keyword == "schema" && argument.contains("schema"))) {
    Json& schema = keyword == "json" ? argument : argument["schema"];
    drop_open_unevaluated(schema, JsonRole::schema);
    pin_references(schema);
  }
  std::string after = dump_json(argument);
  return after == before ? std::string(json) : after;
}

/// The length of the comment, string, character class or token that starts `text`; otherwise 1.
std::size_t opaque_length(std::string_view text) {
  if (text[0] == '#') return std::min(text.find_first_of("\r\n"), text.size());
  const std::size_t kind = std::string_view("\"[<").find(text[0]);
  if (kind == std::string_view::npos) return 1;
  std::size_t at = 1;
  while (at < text.size() && text[at] != "\"]>"[kind]) {
    at += text[at] == '\\' && text[0] != '<' ? 2 : 1;
  }
  return std::min(at + 1, text.size());
}

}  // namespace

std::string upgrade_format_1_schema(std::string_view json) {
  return upgrade_argument("json", json);
}

std::string upgrade_format_1_gbnf(std::string_view text) {
  if (text.starts_with('%')) return std::string(text);  // It is for a plugged-in engine.
  std::string result;
  std::string keyword;  // Of the extension term whose argument comes next.
  while (!text.empty()) {
    std::size_t length = keyword.empty() ? 0 : json_value_length(text);
    if (length > 0) {
      result += upgrade_argument(keyword, text.substr(0, length));
      keyword.clear();
    } else {
      length = opaque_length(text);
      if (text[0] == '%') {
        length = std::min(text.find_first_of(" \t\r\n#{[\""), text.size());
        keyword = text.substr(1, length - 1);
      }
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace lockstep::grammar
