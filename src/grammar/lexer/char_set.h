// Sets of bytes and of Unicode characters.
#pragma once

#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/unicode.h"

namespace lockstep::grammar {

struct ByteSet {
  std::array<std::uint64_t, 4> words{};

  static constexpr ByteSet range(unsigned first, unsigned last) {
    ByteSet set;
    for (unsigned byte = first; byte <= last; ++byte) set.add(byte);
    return set;
  }

  static constexpr ByteSet of(std::string_view bytes) {
    ByteSet set;
    for (const char byte : bytes) set.add(static_cast<std::uint8_t>(byte));
    return set;
  }

  constexpr void add(unsigned byte) { words[byte / 64] |= std::uint64_t{1} << byte % 64; }
  constexpr bool has(unsigned byte) const { return (words[byte / 64] >> byte % 64 & 1) != 0; }
  constexpr bool empty() const { return *this == ByteSet{}; }
  constexpr bool ascii() const { return (words[2] | words[3]) == 0; }
  constexpr bool covers(const ByteSet& other) const { return (*this & other) == other; }

  /// The byte of a set that has just one.
  constexpr std::optional<std::uint8_t> only() const {
    int count = 0;
    unsigned byte = 0;
    for (unsigned word = 0; word < words.size(); ++word) {
      count += std::popcount(words[word]);
      if (words[word] != 0) byte = 64 * word + std::countr_zero(words[word]);
    }
    return count == 1 ? std::optional<std::uint8_t>(byte) : std::nullopt;
  }

  /// Calls `visit` with each byte, in ascending order.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (unsigned word = 0; word < words.size(); ++word) {
      for (std::uint64_t bits = words[word]; bits != 0; bits &= bits - 1) {
        visit(static_cast<std::uint8_t>(64 * word + std::countr_zero(bits)));
      }
    }
  }

  constexpr ByteSet operator|(ByteSet other) const {
    for (unsigned word = 0; word < words.size(); ++word) other.words[word] |= words[word];
    return other;
  }

  constexpr ByteSet operator&(ByteSet other) const {
    for (unsigned word = 0; word < words.size(); ++word) other.words[word] &= words[word];
    return other;
  }

  constexpr ByteSet operator~() const { return {{~words[0], ~words[1], ~words[2], ~words[3]}}; }
  constexpr bool operator==(const ByteSet&) const = default;
};

constexpr ByteSet kDigitBytes = ByteSet::range('0', '9');
constexpr ByteSet kWhitespaceBytes = ByteSet::of(" \t\n\r");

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

  /// The same under Unicode's simple case folding, by which the Kelvin sign is also a K, and the
  /// final sigma a sigma.
  CharSet case_folded() const;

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

using text::to_utf8;

}  // namespace lockstep::grammar
