#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "grammar/parser/parser.h"

namespace lockstep::grammar {

/// Finds the tokens whose text can follow a position. Most stay within one lexeme, and the lexer
/// knows those for all grammars. Only the few that run past its end are put to the parser.
class Masker {
 public:
  Masker(Parser& parser, Lexer& lexer);

  /// Sets their bits in `mask`, and clears none.
  void allow_text_tokens(Position position, std::span<std::uint64_t> mask);

 private:
  TokenSet crossing(const LexemeMask& lexeme, Position after);
  void walk(const TokenTrie& trie);

  Parser& parser_;
  Lexer& lexer_;
  Arena arena_;
  IdMap crossing_ids_;
  std::vector<TokenSet> crossings_;
  std::vector<ItemId> followers_;  // Of the threads that share one state.

  // Scratch for walk(): trie nodes with the position after each, and the tokens found.
  std::vector<std::pair<std::uint32_t, Position>> stack_;
  std::vector<Token> tokens_;
};

}  // namespace lockstep::grammar
