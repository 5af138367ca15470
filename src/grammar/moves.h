#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "grammar/rules.h"

namespace lockstep::grammar {

/// How much of a node has been matched. Counts are kept here, so that repeats are never unrolled.
struct Progress {
  std::uint64_t place = 0;  ///< The next child or member; in any order, a bit for each one taken.
  std::uint32_t count = 0;  ///< Turns or members so far. It stops rising once it cannot matter.
  bool separated = false;   ///< A member must come next.

  auto operator<=>(const Progress&) const = default;
};

/// One way to go on: match `child`, and then be at `next`, or be finished if the move is `last`.
struct Move {
  NodeId child = kNoText;
  Progress next;
  bool last = false;
};

/// Replaces `moves` by those of a pruned node that is no terminal. Each can lead to its end.
void list_moves(const Node& node, const Progress& at, std::vector<Move>& moves);

}  // namespace lockstep::grammar
