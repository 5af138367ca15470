// Parses an ECMAScript regular expression into a tree.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/lexer/char_set.h"

namespace lockstep::grammar {

/// A parsed regular expression.
struct PatternNode {
  enum class Kind : std::uint8_t {
    chars,
    sequence,
    choice,
    repeat,
    // The rest are assertions, which match no text.
    start,
    end,
    word_boundary,
    lookahead,
    lookbehind,
  };

  Kind kind = Kind::sequence;
  bool negated = false;  ///< For word_boundary, lookahead and lookbehind.
  bool asserts = false;  ///< Is or holds an assertion.
  std::uint32_t min = 0, max = 0;
  CharSet chars;
  std::vector<PatternNode> children;
};

/// The characters of `\w`.
const CharSet& word_chars();

/// Reads ECMAScript's syntax, on code points. Back references are `unsupported`.
PatternNode parse_pattern(std::string_view pattern);

}  // namespace lockstep::grammar
