// Python's operations on characters and text, shared by methods and filters. All text here is valid
// UTF-8, and each operation keeps the origin of every byte.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "jinja/value.h"
#include "text/unicode.h"

namespace lockstep::jinja {

/// Reads the character at `offset`, and moves past it.
char32_t next_character(std::string_view text, std::size_t& offset);

/// Reads the character before `offset`, and moves to its start.
char32_t previous_character(std::string_view text, std::size_t& offset);

std::size_t count_characters(std::string_view text);
using text::to_utf8;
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

std::size_t character_count(const String& text);

/// Where a character starts, counting a negative index from the end. Clamped to the text.
std::size_t character_offset(const String& text, Integer index);

/// string_view's find and rfind, paid for from the budget.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);
std::size_t find_last_text(std::string_view text, std::string_view part);

enum class Side { left, right, both };

/// Removes `characters`, or whitespace if that is None.
String strip(const String& text, Side side, const Value& characters = None{});

/// Pads to `width` characters on that side.
String pad(const String& text, Side side, Integer width, const String& fill);

/// A negative `count` means no limit. A None separator splits at runs of whitespace.
List split(const String& text, const Value& separator, Integer count = -1, Side from = Side::left);
List split_lines(const String& text, bool keep_ends);
String replace(const String& text, const String& old_text, const String& new_text, Integer count);

/// Prints each item.
String join(const List& items, const String& separator);

/// Appends the text, with each character that `substitute` has an answer for replaced by it.
void append_substituted(String& out, const String& text,
                        const std::function<std::optional<std::string>(char32_t)>& substitute);

/// `choose` gets each character and the one before it, which is 0 at the start.
String recase(const String& text, const std::function<Case(char32_t, char32_t previous)>& choose);
String recase(const String& text, Case target);
String capitalize(const String& text);

/// Whether the text has cased characters, and all are of this kind.
bool all_cased(const String& text, bool (*kind)(char32_t));

/// Gives Markup, and leaves Markup as it is.
String escape_html(const String& text);

const String& space_string();

/// Python's format % values.
String percent_format(const String& format, const Value& values);

/// Python's format.format(arguments).
String brace_format(const String& format, const Arguments& arguments);

}  // namespace lockstep::jinja
