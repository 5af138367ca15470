#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "grammar/lexer/automaton.h"
#include "grammar/lexer/counts.h"
#include "grammar/lexer/token_index.h"

namespace lockstep::grammar {

/// A set of tokens: a mask, a list, or the union of one of each.
struct TokenSet {
  std::span<const std::uint64_t> mask;
  std::span<const Token> list;
};

/// What a lexer state says about the vocabulary, whatever the grammar around it.
struct LexemeMask {
  /// Trie nodes with one byte. The lexeme can end just before it.
  struct Exits {
    std::uint8_t byte;
    std::span<const std::uint32_t> nodes;
  };

  std::uint32_t id = kAbsent;  ///< Equal for states that share the mask.
  TokenSet inside;             ///< Tokens that stay within the lexeme.
  const TokenTrie* trie = nullptr;
  std::span<const Exits> exits;
};

/// The automaton that all grammars of a vocabulary share, with a mask for each state that was met.
class Lexer {
 public:
  /// When its masks have grown past `max_mask_bytes`, it forgets them all.
  Lexer(const TokenIndex& index, std::size_t max_mask_bytes);

  const TokenIndex& index() const { return index_; }
  Expressions& expressions() { return expressions_; }
  Automaton& automaton() { return automaton_; }

  /// Valid until the next call.
  LexemeMask mask(Expr state);

  /// Keeps the union of `base` and `tokens` in the smaller of the two forms.
  TokenSet keep(std::span<const std::uint64_t> base, std::span<const Token> tokens,
                Arena& arena) const;

 private:
  /// Where the characters of one class lead from a state.
  struct Fan {
    std::span<const Expr> successors;
    bool complete = true;  ///< None of them is refused.
  };

  struct MaskStore {
    Budget budget;
    Arena arena{budget};
    IdMap places;  // By state.
    std::vector<LexemeMask> masks;
  };

  LexemeMask make_mask(Expr state);
  LexemeMask walk(const TokenTrie& trie, Expr start, std::span<const std::uint64_t> base);
  std::span<const LexemeMask::Exits> group_exits(const TokenTrie& trie);

  std::optional<std::size_t> reach(Expr state, std::size_t slice);
  Expr without_finite_exceptions(Expr state);
  Fan fan(Expr state, std::size_t slice);
  void fan_tail(Expr state, Utf8Tail tail, std::vector<Expr>& successors);

  const TokenIndex& index_;
  Expressions expressions_;
  Automaton automaton_{expressions_};
  DistantCounts distant_counts_;
  Arena arena_{expressions_.budget()};
  std::size_t max_mask_bytes_;
  std::unique_ptr<MaskStore> store_ = std::make_unique<MaskStore>();
  std::uint32_t masks_made_ = 0;
  IdMap fan_ids_;
  std::vector<Fan> fans_;

  // Scratch for walk(). The first two have room for a whole trie.
  std::vector<Token> tokens_;
  std::vector<std::pair<std::uint32_t, Expr>> stack_;
  std::vector<std::uint32_t> exits_;
};

}  // namespace lockstep::grammar
