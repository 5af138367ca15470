#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "lockstep/token.h"

/// Checked access to a caller's JSON. Each failure is an invalid_argument error that gives `name`.
namespace lockstep {

const Json& required_field(const Json& object, std::string_view name);

const Json& as_object(const Json& value, std::string_view name);
const Json& as_array(const Json& value, std::string_view name);
const std::string& as_string(const Json& value, std::string_view name);
bool as_boolean(const Json& value, std::string_view name);
std::int64_t as_integer(const Json& value, std::string_view name);
std::vector<Token> as_tokens(const Json& value, std::string_view name);

inline const std::string& string_field(const Json& object, std::string_view name) {
  return as_string(required_field(object, name), name);
}

}  // namespace lockstep
