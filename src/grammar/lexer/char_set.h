#pragma once

#include <compare>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::grammar {

constexpr char32_t kMaxCodePoint = 0x10ffff;

struct CharRange {
  char32_t first, last;
  auto operator<=>(const CharRange&) const = default;
};

/// A set of Unicode scalar values. Surrogates are never members.
class CharSet {
 public:
  CharSet() = default;
  explicit CharSet(std::vector<CharRange> ranges);
  CharSet(std::initializer_list<CharRange> ranges) : CharSet(std::vector<CharRange>(ranges)) {}

  static CharSet all() { return {{0, kMaxCodePoint}}; }
  static CharSet single(char32_t code) { return {{code, code}}; }

  /// A general category such as "L" or "Lu", if there is one of that name.
  static std::optional<CharSet> category(std::string_view name);

  /// Ascending, with gaps between them.
  const std::vector<CharRange>& ranges() const { return ranges_; }
  bool has(char32_t code) const;

  /// With the other case of each letter that has just one.
  CharSet in_either_case() const;

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator~() const;
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<CharRange> ranges_;
};

/// Removes the first character of `text`, which is not empty. Bad UTF-8 is an Error.
char32_t take_code_point(std::string_view& text);

/// Removes `count` hexadecimal digits and gives their value, if `text` starts with so many.
std::optional<char32_t> take_hex(std::string_view& text, std::size_t count);

std::string to_utf8(char32_t code);

}  // namespace lockstep::grammar
