// ASCII helpers for names, headers and markup. None of them follows the host's locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

constexpr std::string_view kWhitespace = " \t\r\n";

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

constexpr std::string_view trim_end(std::string_view text,
                                    std::string_view unwanted = kWhitespace) {
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

constexpr std::string_view trim(std::string_view text, std::string_view unwanted = kWhitespace) {
  text = trim_end(text, unwanted);
  return text.empty() ? text : text.substr(text.find_first_not_of(unwanted));
}

constexpr char ascii_lower(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

inline std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = ascii_lower(c);
  return lower;
}

inline std::string ascii_upper(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return upper;
}

constexpr bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return ascii_lower(x) == ascii_lower(y); });
}

/// The runs between separators, without the empty ones.
inline std::vector<std::string_view> words(std::string_view text,
                                           std::string_view separators = " ") {
  std::vector<std::string_view> found;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) found.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return found;
}

}  // namespace lockstep
