// Parses the text of a Lark grammar into a tree, and refuses the syntax that the engine cannot
// honour. Names are resolved later, by reader.h.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/lark/cursor.h"

namespace lockstep::grammar {

/// A part of the right side of a definition.
struct LarkTerm {
  enum class Kind : std::uint8_t {
    text,
    range,       ///< One character from `min` to `max`.
    regex,       ///< `source` is the pattern, and `text` its flags.
    substrings,  ///< `source` is the JSON after %regex.
    name,        ///< Of a terminal or a rule, in `source`.
    token,       ///< `source` has its angle brackets.
    json,        ///< `source` is the schema.
    grammar,     ///< LarkGrammar::nested has it at index `min`.
    sequence,
    choice,
    both,
    complement,
    repeat,  ///< The one child, from `min` to `max` times.
  };

  Kind kind = Kind::sequence;
  bool ignore_case = false;  ///< For a text.
  std::uint32_t min = 0, max = 0;
  Cursor source;
  std::string text;
  std::vector<LarkTerm> children;
};

struct LarkDefinition {
  LarkTerm body;
  bool is_rule = false;
  /// The rule is one lexeme, which ends at its first match. Any suffix or stop is part of `body`.
  bool lazy = false;
  std::optional<LarkTerm> stop;  ///< What llguidance would take back out of the output.
};

/// It borrows the text that it was parsed from.
struct LarkGrammar {
  Cursor source;
  std::map<std::string_view, LarkDefinition> definitions;
  std::vector<LarkTerm> ignored;
  bool ignore_once = false;
  bool allow_initial_skip = false;
  std::vector<LarkGrammar> nested;
};

/// `depth` counts the groups around the text. The tree's memory is charged to `budget`.
LarkGrammar parse_lark(std::string_view text, int depth, Budget& budget);

/// Whether a grammar is Lark and not GBNF, going by its first statement.
bool is_lark(std::string_view text);

}  // namespace lockstep::grammar
