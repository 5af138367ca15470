#include "grammar/schema/references.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "grammar/lexer/char_set.h"

namespace lockstep::grammar {
namespace {

constexpr std::size_t kMaxUriBytes = 4096;

struct Uri {
  std::string document;  // In a normal form that is good only for comparing.
  std::string fragment;
};

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const char byte = text.front();
    text.remove_prefix(1);
    decoded += byte == '%' ? static_cast<char>(take_hex(text, 2).value_or('%')) : byte;
  }
  return decoded;
}

Uri absolute_uri(std::string_view base, std::string_view uri) {
  const std::size_t hash = std::min(uri.find('#'), uri.size());
  std::string document(uri.substr(0, hash));
  const std::string fragment = percent_decoded(uri.substr(std::min(hash + 1, uri.size())));
  if (document.empty()) return {std::string(base), fragment};
  if (document.starts_with('/')) {
    document.insert(0, base.substr(0, base.find('/', base.find('/') + 1)));
  } else if (document.find(':') >= document.find('/')) {
    document.insert(0, base.substr(0, base.rfind('/') + 1));
  }
  if (document.size() > kMaxUriBytes) {
    fail(ErrorKind::limit_exceeded, "an '$id' or '$ref' has more than {} bytes", kMaxUriBytes);
  }
  return {std::filesystem::path(document).lexically_normal().generic_string(), fragment};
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

References::References(const Json& root, std::string_view id_keyword)
    : root_(root), id_keyword_(id_keyword) {
  index(root, named_.emplace("", &root).first->first);
}

void References::index(const Json& value, const std::string& outer_base) {
  const std::string* base = &outer_base;
  if (const auto* members = value.get_ptr<const Json::object_t*>()) {
    bool refers = false;
    for (const auto& [key, member] : *members) {
      const auto* text = member.get_ptr<const std::string*>();
      if (text == nullptr) continue;
      refers = refers || key == "$ref";
      const bool names = key == id_keyword_ || (&value == &root_ && (key == "id" || key == "$id"));
      if (!names && key != "$anchor") continue;
      const Uri uri = absolute_uri(outer_base, key == "$anchor" ? "#" + *text : *text);
      if (uri.fragment.empty()) {
        base = &named_.emplace(uri.document, &value).first->first;
      } else {
        named_.emplace(uri.document + "#" + uri.fragment, &value);
      }
    }
    if (refers) bases_[&value] = base;
  }
  for (const Json& inner : value) {
    if (inner.is_structured()) index(inner, *base);
  }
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

const Json* References::find(const std::string& document, const std::string& fragment) {
  const bool anchor = !fragment.empty() && !fragment.starts_with('/');
  const auto named = named_.find(anchor ? document + "#" + fragment : document);
  if (named == named_.end()) return nullptr;
  const Json* target = named->second;
  for (std::size_t at = 0; !anchor && at < fragment.size() && target != nullptr;) {
    const std::size_t end = std::min(fragment.find('/', at + 1), fragment.size());
    target = child(*target, pointer_key(std::string_view(fragment).substr(at + 1, end - at - 1)));
    at = end;
  }
  return target;
}

const Json& References::resolve(const Json& holder, std::string_view uri) {
  const auto [document, fragment] = absolute_uri(*bases_.at(&holder), uri);
  const Json* target = find(document, fragment);
  // Schema generators put an id on every subschema, and still point from the root.
  if (target == nullptr && uri.starts_with('#')) target = find("", fragment);
  if (target == nullptr) {
    fail(ErrorKind::invalid_argument,
         "the '$ref' \"{:.200}\" points to nothing in the schema; other documents are not fetched",
         uri);
  }
  return *target;
}

}  // namespace lockstep::grammar
