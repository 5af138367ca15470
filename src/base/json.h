// Parsing and writing JSON text. base/json_reader.h has checked access to what was parsed.

#pragma once

#include <string>
#include <string_view>

#include "base/json_value.h"
#include "lockstep/error.h"

namespace lockstep {

constexpr int kMaxJsonDepth = 256;

/// Parses in linear time. Bad syntax is an Error of `kind` that names `source` and the place;
/// nesting past kMaxJsonDepth is limit_exceeded. The last of two equal keys wins.
Json parse_json(std::string_view text, std::string_view source,
                ErrorKind kind = ErrorKind::invalid_argument);

/// One line unless `indent` is given. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

/// Null if `object` is no object, or the field is absent or null.
const Json* optional_field(const Json& object, std::string_view name);

}  // namespace lockstep
