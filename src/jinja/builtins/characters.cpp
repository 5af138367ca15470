#include "jinja/builtins/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace lockstep::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category >= first && category <= last;
}

std::u32string fold_case(char32_t character) {
  std::array<utf8proc_int32_t, 8> folded{};
  const auto count =
      utf8proc_decompose_char(character, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  return {folded.begin(), folded.begin() + count};
}

}  // namespace

char32_t next_character(std::string_view text, std::size_t& offset) {
  if ((text[offset] & 0x80) == 0) return text[offset++];
  utf8proc_int32_t character = 0;
  offset += utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + offset,
                             text.size() - offset, &character);
  return character;
}

char32_t previous_character(std::string_view text, std::size_t& offset) {
  while (is_continuation(text[--offset])) {
  }
  std::size_t start = offset;
  return next_character(text, start);
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

std::string encode_character(char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(character, bytes.data())};
}

bool is_scalar_value(char32_t character) { return utf8proc_codepoint_valid(character); }

bool is_space(char32_t character) {
  if (character < 0x80) {
    return (character >= 0x09 && character <= 0x0D) || (character >= 0x1C && character <= 0x20);
  }
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\x2028\x2029").find(character) !=
         std::u32string_view::npos;
}

bool is_letter(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_decimal(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_ND; }

bool is_digit(char32_t character) {
  const int form = utf8proc_get_property(character)->decomp_type;
  return is_decimal(character) || (is_numeric(character) && (form == UTF8PROC_DECOMP_TYPE_SUPER ||
                                                             form == UTF8PROC_DECOMP_TYPE_SUB));
}

bool is_numeric(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_alphanumeric(char32_t character) { return is_letter(character) || is_numeric(character); }

bool is_word_character(char32_t character) {
  return character == '_' || is_alphanumeric(character);
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_lower(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_LL; }

bool is_upper(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_LU; }

bool is_cased(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

std::string change_case(char32_t character, Case target) {
  constexpr char32_t kDottedCapitalI = 0x130;
  if (target == Case::lower && character != kDottedCapitalI) {
    return encode_character(utf8proc_tolower(character));
  }
  // utf8proc has one-to-many mappings for folding only, and the others follow from them.
  std::u32string parts = fold_case(character);
  const bool raised = target == Case::upper || target == Case::title;
  if (raised && (parts.size() == 1 || !is_lower(character))) parts = {character};
  std::string result;
  for (char32_t part : parts) {
    if (target == Case::upper) part = utf8proc_toupper(part);
    if (target == Case::title && result.empty()) part = utf8proc_totitle(part);
    result += encode_character(part);
  }
  return result;
}

std::size_t skip_spaces(std::string_view text, std::size_t offset) {
  for (std::size_t next = offset; next < text.size() && is_space(next_character(text, next));) {
    offset = next;
  }
  return offset;
}

std::string_view without_trailing_spaces(std::string_view text) {
  for (std::size_t end = text.size(); end > 0 && is_space(previous_character(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

}  // namespace lockstep::jinja
