#pragma once

#include <cstdint>

#include "grammar/lexer/automaton.h"

namespace lockstep::grammar {

/// A string with a length limit has a new state after every character, but one token cannot tell a
/// distant limit from none. This gives such states a common stand-in, so that they share a mask.
class DistantCounts {
 public:
  /// No token has as many as `horizon` bytes.
  DistantCounts(Expressions& expressions, Automaton& automaton, std::uint32_t horizon)
      : expressions_(expressions), automaton_(automaton), horizon_(horizon) {}

  /// A state that agrees with `state` on which short texts it can start with, and end at.
  Expr remove(Expr state);

 private:
  /// One pass over an expression. Whatever it leaves as it was is still right, so it may stop.
  struct Pass {
    int nodes_left = 256;
    std::uint32_t least_count = kUnbounded;  ///< Of those removed.
  };

  Expr remove_from_head(Expr state);
  Expr remove_all(Expr expr, int depth, Pass& pass);
  bool has_few_states(Expr start, std::uint32_t most);

  Expressions& expressions_;
  Automaton& automaton_;
  std::uint32_t horizon_;
  IdMap state_counts_;
};

}  // namespace lockstep::grammar
