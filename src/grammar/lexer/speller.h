// Turns characters into the bytes that spell them, either as plain UTF-8 or inside a quoted string.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "grammar/lexer/char_set.h"
#include "grammar/lexer/expressions.h"

namespace lockstep::grammar {

/// How characters are written: as they are, or as inside a string with these quotes. The last two
/// may hold tabs and newlines without escapes.
enum class Quoting : std::uint8_t { raw, double_quotes, single_quotes, multiline_double_quotes };

/// Inside quotes, the spellings of a character are UTF-8 (where JSON allows it), its short escape
/// and, outside printable ASCII, its \u escape. chars() always gives all of these, so that the
/// complement of a language within any_text() is the complement of its set of strings.
class Speller {
 public:
  Speller(Expressions& expressions, Quoting quoting)
      : expressions_(expressions), quoting_(quoting) {}

  Expr chars(const CharSet& set);
  Expr any_char();
  Expr any_text() { return expressions_.star(any_char()); }

  /// Also \u escapes of printable ASCII. For strings whose content is free.
  Expr free_char();

  /// Every spelling of `text`.
  Expr spellings(std::string_view text);

  /// The one spelling that JSON writers use.
  std::string usual(std::string_view text) const;

  /// Any text whose bytes contain none of `excludes`.
  Expr text_without(std::span<const std::string> excludes);

  Expressions& expressions() const { return expressions_; }

 private:
  char quote() const { return quoting_ == Quoting::single_quotes ? '\'' : '"'; }
  Expr utf8(const CharSet& set);
  Expr escapes(const CharSet& set, const CharSet& by_number);
  Expr unescaped(const CharSet& set);

  Expressions& expressions_;
  Quoting quoting_;
  std::map<CharSet, Expr> known_;
  std::array<Expr, 128> ascii_{};
  Expr any_char_ = kNothing;
  Expr free_char_ = kNothing;
};

}  // namespace lockstep::grammar
