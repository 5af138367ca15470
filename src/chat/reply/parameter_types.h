#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/json.h"

namespace lockstep::chat {

/// The JSON types that a function's schema allows for each parameter. Where strings have no quotes,
/// only these tell the string 12 from the number.
class ParameterTypes {
 public:
  /// A set of the bits below.
  using Types = std::uint8_t;
  static constexpr Types kString = 1, kInteger = 2, kFraction = 4, kBoolean = 8, kNull = 16,
                         kArray = 32, kObject = 64, kAny = 127;

  ParameterTypes() = default;
  explicit ParameterTypes(const Json& schema);

  Types of(std::string_view parameter) const;

  static Types type_of(const Json& value);

 private:
  class Resolver;

  std::map<std::string, Types, std::less<>> declared_;
  Types others_ = kAny;
};

}  // namespace lockstep::chat
