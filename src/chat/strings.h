#pragma once

#include <string_view>

namespace lockstep::chat {

constexpr std::string_view kWhitespace = " \t\r\n";

constexpr bool is_space(char byte) { return kWhitespace.find(byte) != std::string_view::npos; }

constexpr bool is_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

/// What the name of a function may hold. No format needs to escape these.
constexpr bool is_name_byte(char byte) {
  return is_letter(byte) || (byte >= '0' && byte <= '9') || byte == '_' || byte == '-' ||
         byte == '.' || byte == ':' || byte == '/' || (byte & 0x80) != 0;
}

constexpr std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

constexpr std::string_view trim(std::string_view text) {
  text = trim_end(text);
  return text.empty() ? text : text.substr(text.find_first_not_of(kWhitespace));
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace lockstep::chat
