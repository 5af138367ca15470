// Regular expressions, run by PCRE2, in two dialects: Pattern for the Oniguruma expressions of
// tokenizers, and EcmaPattern for those of requests. Grammars have their own engine.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::text {

struct CompiledPattern;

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

  std::string source_;
  std::shared_ptr<const CompiledPattern> code_;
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

/// The first place in UTF-8 `text`, at `at` or later, that is not inside a character.
std::size_t next_character(std::string_view text, std::size_t at);

/// An ECMAScript regular expression from a request, run by PCRE2. Immutable; copies are cheap.
class EcmaPattern {
 public:
  enum class Case { sensitive, insensitive };

  struct Match {
    std::size_t begin;
    std::size_t end;
    std::size_t first_group_begin;  ///< Of the first group that is not empty, or else `begin`.
  };

  /// One that does not compile is an invalid_argument error. Errors name `field`.
  EcmaPattern(std::string_view source, std::string_view field, Case letter_case = Case::sensitive);

  /// The first match that is not empty and starts at `from` or later. Bytes that are not UTF-8
  /// match nothing. Runaway backtracking is a limit_exceeded error.
  std::optional<Match> search(std::string_view text, std::size_t from = 0) const;

  /// The first place, at `from` or later, where a match could start once `text` has grown; or
  /// text.size(). The text must end with a whole character.
  std::size_t first_undecided(std::string_view text, std::size_t from) const;

 private:
  std::shared_ptr<const CompiledPattern> code_;
};

}  // namespace lockstep::text
