// The classes of bytes in chat markup and in the names of functions.
#pragma once

#include <string_view>
#include "base/strings.h"

namespace lockstep::chat {

constexpr bool is_space(char byte) { return kWhitespace.find(byte) != std::string_view::npos; }

constexpr bool is_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

/// What the name of a function may hold. No format needs to escape these.
constexpr bool is_name_byte(char byte) {
  return is_letter(byte) || (byte >= '0' && byte <= '9') || byte == '_' || byte == '-' ||
         byte == '.' || byte == ':' || byte == '/' || (byte & 0x80) != 0;
}

}  // namespace lockstep::chat
