#include "grammar/schema/references.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "grammar/lexer/char_set.h"

namespace lockstep::grammar {
namespace {

constexpr std::size_t kMaxUriBytes = 4096;

/// Each part keeps its punctuation, as in "http:", "//host", "/a/b" and "?c", so an absent one is
/// empty.
struct UriParts {
  explicit UriParts(std::string_view text) {
    const auto take = [&](std::size_t end) {
      const std::string_view part = text.substr(0, end);
      text.remove_prefix(part.size());
      return part;
    };
    const std::size_t mark = text.find_first_of(":/?");
    if (mark != std::string_view::npos && text[mark] == ':') scheme = take(mark + 1);
    if (text.starts_with("//")) authority = take(text.find_first_of("/?", 2));
    path = take(text.find('?'));
    query = text;
  }

  std::string_view scheme, authority, path, query;
};

std::string without_dot_segments(std::string_view path) {
  const bool absolute = path.starts_with('/');
  std::vector<std::string_view> kept;
  for (std::size_t start = absolute ? 1 : 0; start <= path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string_view segment = path.substr(start, end - start);
    if (segment == ".." && !kept.empty()) kept.pop_back();
    if (segment != "." && segment != "..") {
      kept.push_back(segment);
    } else if (end == path.size()) {
      kept.emplace_back();  // The path names a folder.
    }
    start = end + 1;
  }
  return fmt::format("{}{}", absolute ? "/" : "", fmt::join(kept, "/"));
}

const std::string* string_member(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : found->get_ptr<const std::string*>();
}

std::string pointer_key(std::string_view escaped) {
  std::string key;
  for (std::size_t at = 0; at < escaped.size(); ++at) {
    const bool escape = escaped[at] == '~' && at + 1 < escaped.size();
    key += !escape ? escaped[at] : escaped[++at] == '1' ? '/' : '~';
  }
  return key;
}

}  // namespace

Uri split_uri(std::string_view reference) {
  Uri uri{.document = std::string(reference.substr(0, reference.find('#')))};
  std::string_view rest = reference.substr(std::min(uri.document.size() + 1, reference.size()));
  while (!rest.empty()) {
    const char byte = rest.front();
    rest.remove_prefix(1);
    uri.fragment += byte == '%' ? static_cast<char>(take_hex(rest, 2).value_or('%')) : byte;
  }
  return uri;
}

Uri resolve_uri(std::string_view base, std::string_view reference) {
  Uri uri = split_uri(reference);
  const UriParts outer(base);
  UriParts parts(uri.document);
  std::string path(parts.path);
  if (parts.scheme.empty() && parts.authority.empty()) {
    parts.authority = outer.authority;
    if (path.empty()) {
      path = outer.path;
      if (parts.query.empty()) parts.query = outer.query;
    } else if (!path.starts_with('/')) {
      const bool host_only = !outer.authority.empty() && outer.path.empty();
      path.insert(0, host_only ? "/" : outer.path.substr(0, outer.path.rfind('/') + 1));
    }
  }
  if (parts.scheme.empty()) parts.scheme = outer.scheme;
  uri.document = fmt::format("{}{}{}{}", parts.scheme, parts.authority, without_dot_segments(path),
                             parts.query);
  if (uri.document.size() > kMaxUriBytes) {
    fail(ErrorKind::limit_exceeded, "an '$id' or '$ref' has more than {} bytes", kMaxUriBytes);
  }
  return uri;
}

References::References(const Json& root) : root_(root), draft_(declared_draft(root)) {
  index(root, JsonRole::schema, add_name(std::string(kRootUri), {&root, true}));
}

void References::index(const Json& value, JsonRole role, const std::string& outer_base) {
  if (value.is_array()) {
    for (const Json& item : value) index(item, role, outer_base);
  }
  if (!value.is_object()) return;
  const bool has_keywords = role == JsonRole::schema || role == JsonRole::unknown;
  const std::string& base =
      has_keywords ? add_names(value, role == JsonRole::schema, outer_base) : outer_base;
  if (string_member(value, "$ref") != nullptr) bases_[&value] = &base;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    if (member.is_structured()) index(member, member_role(role, key), base);
  }
}

// Returns the base URI for the schema's own keywords.
const std::string& References::add_names(const Json& schema, bool is_standard,
                                         const std::string& outer_base) {
  const bool is_root = &schema == &root_;
  const std::string* id = string_member(schema, draft_ <= 4 ? "id" : "$id");
  if (id == nullptr && is_root) id = string_member(schema, draft_ <= 4 ? "$id" : "id");
  const std::string* base = &outer_base;
  if (id != nullptr) {
    // Up to draft 7, a `$ref` hides the id beside it.
    const bool hidden = draft_ <= 7 && !is_root && schema.contains("$ref");
    const Named named{&schema, is_standard && !hidden};
    const Uri uri = resolve_uri(outer_base, *id);
    if (!uri.fragment.empty()) {
      add_name(uri.document + "#" + uri.fragment, {&schema, named.is_standard && draft_ <= 7});
    } else if (const std::string& own = add_name(uri.document, named); !hidden) {
      base = &own;
    }
  }
  for (const std::string_view keyword : {"$anchor", "$dynamicAnchor"}) {
    const std::string* anchor = string_member(schema, keyword);
    if (anchor != nullptr) add_name(*base + "#" + *anchor, {&schema, is_standard && draft_ > 7});
  }
  return *base;
}

// Returns the stored copy of `uri`, which never moves.
const std::string& References::add_name(std::string uri, Named named) {
  auto& [key, known] = *named_.emplace(std::move(uri), named).first;
  if (named.is_standard && !known.is_standard) known = named;
  return key;
}

const Json* References::child(const Json& parent, const std::string& key) {
  if (const auto* object = parent.get_ptr<const Json::object_t*>()) {
    auto& members = members_[&parent];
    if (members.empty()) {
      for (const auto& [name, member] : *object) members.emplace(name, &member);
    }
    const auto found = members.find(key);
    return found == members.end() ? nullptr : found->second;
  }
  std::size_t place = parent.size();
  const bool number =
      std::from_chars(key.data(), key.data() + key.size(), place).ptr == key.data() + key.size();
  return number && parent.is_array() && place < parent.size() ? &parent[place] : nullptr;
}

const Json* References::follow(const Json& start, std::string_view pointer) {
  const Json* target = &start;
  for (std::size_t at = 0; at < pointer.size() && target != nullptr;) {
    const std::size_t end = std::min(pointer.find('/', at + 1), pointer.size());
    target = child(*target, pointer_key(pointer.substr(at + 1, end - at - 1)));
    at = end;
  }
  return target;
}

const Json* References::find(const Json& holder, std::string_view uri) {
  const auto [document, fragment] = resolve_uri(*bases_.at(&holder), uri);
  const bool is_anchor = !fragment.empty() && !fragment.starts_with('/');
  const auto named = named_.find(is_anchor ? document + "#" + fragment : document);
  if (named == named_.end()) return nullptr;
  if (is_anchor) return named->second.schema;
  const Json* target = follow(*named->second.schema, fragment);
  // Schema generators put an id on every subschema, and still point from the root.
  return target == nullptr && uri.starts_with('#') ? follow(root_, fragment) : target;
}

const Json& References::resolve(const Json& holder, std::string_view uri) {
  const Json* target = find(holder, uri);
  if (target == nullptr) {
    fail(ErrorKind::invalid_argument,
         "the '$ref' \"{:.200}\" points to nothing in the schema; other documents are not fetched",
         uri);
  }
  return *target;
}

}  // namespace lockstep::grammar
