// Characters, case and normal forms of text that is known to be valid UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::text {

struct Character {
  char32_t code;
  std::uint32_t length;  ///< In bytes.
};

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

inline Character character_at(std::string_view text, std::size_t offset) {
  const auto lead = static_cast<std::uint8_t>(text[offset]);
  if (lead < 0x80) return {lead, 1};
  const std::uint32_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7F >> length);
  for (std::uint32_t i = 1; i < length; ++i) code = code << 6 | (text[offset + i] & 0x3F);
  return {code, length};
}

inline Character character_before(std::string_view text, std::size_t offset) {
  do --offset;
  while (is_continuation_byte(text[offset]));
  return character_at(text, offset);
}

void append_character(char32_t code, std::string& out);

inline std::string to_utf8(char32_t code) {
  std::string text;
  append_character(code, text);
  return text;
}

/// Where the run of Unicode white space that starts, or ends, at `offset` has its other end.
std::size_t skip_white_space(std::string_view text, std::size_t offset);
std::size_t skip_white_space_back(std::string_view text, std::size_t offset);

/// Letters, marks, decimal digits and connectors such as `_`.
bool is_word_character(char32_t code);

/// The bytes of the extended grapheme cluster that a text starts with. The text is not empty.
std::size_t grapheme_length(std::string_view text);

std::string to_lowercase(std::string_view text);

enum class NormalForm { nfc, nfd, nfkc, nfkd };

std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace lockstep::text
