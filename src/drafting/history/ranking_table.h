#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/token.h"
#include "os/memory.h"

namespace lockstep::sampling {
class Candidates;
}

namespace lockstep::drafting {

struct Ranked {
  Token token = 0;
  float share = 0;  // of the probability; 0 marks an empty place
};

/// The tokens that the model thought likeliest at one position, the best first.
using Ranking = std::array<Ranked, 8>;

/// The shares are those of a softmax over the ranking alone.
Ranking rank(std::span<const float> logits, sampling::Candidates& scratch);

/// What the model has ranked after each of many contexts, averaged with the newest counting most.
/// A context that needs another's slot takes it.
class RankingTable {
 public:
  struct Entry {
    std::uint32_t check;            // the high bits of the key
    float weight;                   // of the rankings so far; 0 in an empty slot
    std::array<Ranked, 15> tokens;  // in no order
  };

  explicit RankingTable(std::size_t bytes);

  void add(std::uint64_t key, const Ranking& ranking, float weight);
  /// Null if there is nothing.
  const Entry* find(std::uint64_t key) const;

 private:
  Entry& slot(std::uint64_t key) const { return entries_[key & (entries_.size() - 1)]; }

  Buffer<Entry> entries_;
};

}  // namespace lockstep::drafting
