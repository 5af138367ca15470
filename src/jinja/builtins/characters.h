#pragma once

// Python's view of text as code points. All text here is valid UTF-8.

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep::jinja {

/// Reads the character at `offset`, and moves past it.
char32_t next_character(std::string_view text, std::size_t& offset);

/// Reads the character before `offset`, and moves to its start.
char32_t previous_character(std::string_view text, std::size_t& offset);

std::size_t count_characters(std::string_view text);
std::string encode_character(char32_t character);
bool is_scalar_value(char32_t character);

bool is_space(char32_t character);
bool is_line_break(char32_t character);
bool is_letter(char32_t character);
bool is_decimal(char32_t character);
bool is_digit(char32_t character);
bool is_numeric(char32_t character);
bool is_alphanumeric(char32_t character);
bool is_word_character(char32_t character);
bool is_printable(char32_t character);
bool is_lower(char32_t character);
bool is_upper(char32_t character);
bool is_cased(char32_t character);

enum class Case { lower, upper, title, folded };

/// One character may give several, as ß gives SS.
std::string change_case(char32_t character, Case target);

/// The offset of the first character at or after `offset` that is not whitespace.
std::size_t skip_spaces(std::string_view text, std::size_t offset);
std::string_view without_trailing_spaces(std::string_view text);

}  // namespace lockstep::jinja
