// A place in the text of a Lark grammar, for the readers of its rules and of its regexes. Their
// errors give its line and column.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "grammar/lexer/char_set.h"
#include "grammar/limits.h"

namespace lockstep::grammar {

/// It borrows the text.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::string_view text) : start_(text.data()), rest_(text) {}

  std::string_view rest() const { return rest_; }
  bool at_end() const { return rest_.empty(); }
  /// Zero past the end.
  std::uint8_t peek(std::size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : 0; }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  /// Moves past up to `size` bytes, and returns a cursor that has only those.
  Cursor take_part(std::size_t size) {
    Cursor part = *this;
    part.rest_ = rest_.substr(0, size);
    rest_.remove_prefix(part.rest_.size());
    return part;
  }

  void skip_line() { take_part(rest_.find('\n')); }

  char32_t take_char() { return take_code_point(rest_); }

  std::optional<std::uint32_t> take_count() {
    if (!kDigitBytes.has(peek())) return std::nullopt;
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{} || value == kUnbounded) expected("a number below 4294967295");
    take_part(end - rest_.data());
    return value;
  }

  [[noreturn]] void reject(ErrorKind kind, std::string_view message) const {
    const std::string_view before(start_, rest_.data());
    const auto starts_char = [](char byte) { return (byte & 0xc0) != 0x80; };
    fail(kind, "line {}, column {} of the grammar: {}", std::ranges::count(before, '\n') + 1,
         std::ranges::count_if(before.substr(before.rfind('\n') + 1), starts_char) + 1, message);
  }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    reject(ErrorKind::invalid_argument, line.empty()
                                            ? fmt::format("expected {}", what)
                                            : fmt::format("expected {} at '{:.40}'", what, line));
  }

  [[noreturn]] void refuse(std::string_view feature) const {
    reject(ErrorKind::unsupported, fmt::format("{} is not supported", feature));
  }

  void check_nesting(int depth, int limit = kMaxNesting) const {
    if (depth <= limit) return;
    reject(ErrorKind::limit_exceeded, fmt::format("it nests more than {} deep", limit));
  }

  /// Returns what `work` returns, and puts this place before the message of any Error from it.
  template <class Work>
  auto locate_errors(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      reject(error.kind(), error.what());
    }
  }

 private:
  const char* start_ = nullptr;
  std::string_view rest_;
};

}  // namespace lockstep::grammar
