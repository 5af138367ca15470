// The JSON types that a function's schema allows at each place in its arguments. Where strings have
// no quotes, only these tell the string 12 from the number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "grammar/schema/references.h"

namespace lockstep::chat {

/// It does not validate the schema, since the grammar compiler refuses one that is wrong.
class SchemaTypes {
 public:
  /// A set of the bits below.
  using Types = std::uint8_t;
  static constexpr Types kString = 1, kInteger = 2, kFraction = 4, kBoolean = 8, kNull = 16,
                         kArray = 32, kObject = 64, kAny = 127;

  /// The subschemas of which one describes a value. Without any, the value is free.
  using Place = std::vector<const Json*>;

  /// Text that is no JSON allows everything.
  explicit SchemaTypes(std::string_view schema);
  SchemaTypes(const SchemaTypes&) = delete;
  SchemaTypes& operator=(const SchemaTypes&) = delete;

  Place root() const { return {&root_}; }
  Place member(const Place& object, std::string_view key);
  Place item(const Place& array, std::size_t index);
  Types at(const Place& place);

  static Types type_of(const Json& value);

 private:
  Types types(const Json& schema, int depth);
  Place conjuncts(const Json& schema);
  /// These schemas, and all that they are combined from.
  Place with_parts(Place schemas);

  Json root_;
  grammar::References references_;
  std::unordered_map<const Json*, Types> types_;
};

}  // namespace lockstep::chat
