#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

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

}  // namespace lockstep::grammar
