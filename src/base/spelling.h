// Reads numbers, escapes and lists as people type them in flags and small scripts.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Every line, including the empty ones.
std::vector<std::string> lines(std::string_view text);
/// The items of a list such as "a, b", trimmed. A list without any is an invalid_argument error.
std::vector<std::string> split_list(std::string_view list, std::string_view separators = ",");
/// Replaces \n, \r, \t, \', \", \\ and \xHH. Any other backslash stays.
std::string unescape(std::string_view text);
/// The whole text as a number, whatever the locale. It may start with '+'.
std::optional<double> parse_real(std::string_view text);
std::optional<std::int64_t> parse_integer(std::string_view text);
/// The same, but anything else is an invalid_argument error that gives the range.
std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most);
/// The one of `choices` that `text` spells, in any letter case. Anything else is an error too.
std::string_view parse_choice(std::string_view text, const std::vector<std::string_view>& choices);
/// The first of `choices` that is nearest to `text`, in any letter case, or an empty view if none
/// is near enough to be what was meant.
std::string_view closest_spelling(std::string_view text,
                                  const std::vector<std::string_view>& choices);
/// Replaces each %HH of a URL. Any other percent sign stays.
std::string percent_decode(std::string_view text);

}  // namespace lockstep
