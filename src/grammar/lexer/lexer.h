// Computes, for a state of a lexeme, the tokens that stay within it and the places where tokens
// leave it. It walks the vocabulary's trie through the automaton, and caches the result by state.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "grammar/lexer/automaton.h"
#include "grammar/lexer/token_index.h"

namespace lockstep::grammar {

/// A string with a length limit has a new state after every character, but one token cannot tell a
/// distant limit from none. This gives such states a common stand-in, so that they share a mask.
class DistantCounts {
 public:
  /// No token has as many as `horizon` bytes.
  DistantCounts(Expressions& expressions, Automaton& automaton, std::uint32_t horizon)
      : expressions_(expressions), automaton_(automaton), horizon_(horizon) {}

  /// A state that no text within the horizon can tell from `state`.
  Expr remove(Expr state);

 private:
  /// One pass of remove_all(). It may stop at any node, because a count that is kept is still
  /// correct.
  struct Pass {
    int nodes_left = 256;
    std::uint32_t least_count = kUnbounded;  ///< The smallest count that was removed.
  };

  Expr remove_from_head(Expr state);
  Expr remove_all(Expr expr, int depth, Pass& pass);
  bool has_few_states(Expr start, std::uint32_t most);

  Expressions& expressions_;
  Automaton& automaton_;
  std::uint32_t horizon_;
  IdMap state_counts_;
};

/// A set of tokens: a mask, a list, or the union of one of each.
struct TokenSet {
  std::span<const std::uint64_t> mask;
  std::span<const Token> list;
};

/// What a lexer state says about the vocabulary, whatever the grammar around it.
struct LexemeMask {
  /// The trie nodes that have this byte, and just before which the lexeme can end.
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
  /// It drops all its cached masks when they exceed `max_mask_bytes`.
  Lexer(const TokenIndex& index, std::size_t max_mask_bytes);

  const TokenIndex& index() const { return index_; }
  Expressions& expressions() { return expressions_; }
  Automaton& automaton() { return automaton_; }

  /// Valid until the next call, or for as long as the mask_store() just after this one is held.
  LexemeMask mask(Expr state);
  std::shared_ptr<const void> mask_store() const { return store_; }

  /// Keeps the union of `base` and `tokens` in the smaller of the two forms.
  TokenSet keep(std::span<const std::uint64_t> base, std::span<const Token> tokens,
                Arena& arena) const;

 private:
  /// The states that the characters of one slice lead to from a state.
  struct Successors {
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

  std::optional<std::size_t> allowed_chars(Expr state, std::size_t slice);
  Expr without_finite_exceptions(Expr state);
  Successors successors_of(Expr state, std::size_t slice);
  void add_tail_successors(Expr state, Utf8Tail tail, std::vector<Expr>& successors);

  const TokenIndex& index_;
  Expressions expressions_;
  Automaton automaton_{expressions_};
  DistantCounts distant_counts_;
  Arena arena_{expressions_.budget()};
  std::size_t max_mask_bytes_;
  std::shared_ptr<MaskStore> store_ = std::make_shared<MaskStore>();
  std::uint32_t masks_made_ = 0;
  IdMap successor_ids_;
  std::vector<Successors> successors_;

  // Scratch for walk(). The first two have room for a whole trie.
  std::vector<Token> tokens_;
  std::vector<std::pair<std::uint32_t, Expr>> stack_;
  std::vector<std::uint32_t> exits_;
};

}  // namespace lockstep::grammar
