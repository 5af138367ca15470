#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::text {

/// A regular expression of a tokenizer: written for Oniguruma, run by PCRE2. Immutable.
class Pattern {
 public:
  Pattern() = default;

  /// One that cannot be compiled is an `unsupported` error.
  static Pattern regex(std::string_view source);
  static Pattern literal(std::string_view text);

  /// As given, with raw CR and LF written as escapes.
  const std::string& source() const { return source_; }
  bool is_literal() const { return code_ == nullptr; }

 private:
  friend class Matches;
  struct Code;

  std::string source_;
  std::shared_ptr<const Code> code_;
};

struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// The successive matches of a pattern in valid UTF-8. Both must outlive this.
class Matches {
 public:
  Matches(const Pattern& pattern, std::string_view text);
  ~Matches();
  Matches(const Matches&) = delete;
  Matches& operator=(const Matches&) = delete;

  std::optional<Range> next();

 private:
  struct Search;

  std::optional<Range> find(std::size_t from);

  const Pattern& pattern_;
  std::string_view text_;
  std::size_t offset_ = 0;
  bool matched_ = false;  // A match ends at offset_.
  std::unique_ptr<Search> search_;
};

}  // namespace lockstep::text
