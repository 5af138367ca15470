// Lockstep's JSON value: nlohmann's ordered_json, changed so that it survives a failed allocation.
//
// The changes specialise members of the library's class. They are in the header that names the
// type, so no source can miss them, and the type is our own, so an application that uses
// nlohmann::json or nlohmann::ordered_json itself is not affected.
#pragma once

#include <nlohmann/json.hpp>

#include <iterator>
#include <utility>

namespace lockstep {
namespace json_detail {

/// An object's members, in order. The library's erase() destroys a member and then copies the next
/// key into its place, so a failed copy would have that member destroyed twice.
template <class Key, class Value, class... Unused>
struct JsonMembers : nlohmann::ordered_map<Key, Value> {
  using Base = nlohmann::ordered_map<Key, Value>;
  using Base::Base;
  using typename Base::iterator;

  iterator erase(iterator member) { return erase(member, std::next(member)); }

  /// Changes nothing if it throws.
  iterator erase(iterator first, iterator last) {
    const auto position = first - this->begin();
    Base kept;
    kept.reserve(this->size());
    for (auto it = this->begin(); it != this->end(); ++it) {
      if (it < first || it >= last) kept.emplace_back(it->first, nullptr);
    }
    auto target = kept.begin();
    for (auto it = this->begin(); it != this->end(); ++it) {
      if (it < first || it >= last) (target++)->second = std::move(it->second);
    }
    this->swap(kept);
    return this->begin() + position;
  }
};

/// The library's own comparison copies the text into a value, inside a noexcept function. This one
/// has a namespace to itself, so that it is considered only where an operand is a Json.
inline bool operator==(const nlohmann::basic_json<JsonMembers>& value, const char* text) noexcept;

}  // namespace json_detail

/// Objects keep their key order, which templates and schemas depend on. Finding a key is linear,
/// so iterate over large objects.
using Json = nlohmann::basic_json<json_detail::JsonMembers>;

}  // namespace lockstep

/// The library destroys nested values through a stack on the heap, so its destructor ends the
/// process when memory is short. Recursion is safe here, because parse_json() limits the depth.
template <>
inline void lockstep::Json::json_value::destroy(value_t t) {
  if (t == value_t::object) delete object;
  if (t == value_t::array) delete array;
  if (t == value_t::string) delete string;
  if (t == value_t::binary) delete binary;
}

/// The library sets a value's type before it allocates the contents. If that fails, the pointer
/// is null, which this check would abort on in a debug build as the value is destroyed.
template <>
inline void lockstep::Json::assert_invariant(bool /*check_parents*/) const noexcept {}

inline bool lockstep::json_detail::operator==(const Json& value, const char* text) noexcept {
  const auto* string = value.get_ptr<const Json::string_t*>();
  return string != nullptr && *string == text;
}
