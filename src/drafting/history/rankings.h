// What the history drafter keeps from the target's earlier logits, as in Token Recycling.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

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

/// The shares come from a softmax over these top tokens alone.
Ranking rank(std::span<const float> logits, sampling::Candidates& scratch);

/// For each context, a moving average of the model's rankings after it. It is a hash table in which
/// a colliding context replaces the old one.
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

/// One of the highest logits of a row.
struct TopLogit {
  Token token = 0;
  float gap = 0;  // below the best logit
};

/// How close each token has come to the best logit in recent rows. A token that is due soon is
/// usually among the top few hundred several positions before its own.
class RecentTopLogits {
 public:
  static constexpr std::size_t kCount = 256;

  /// Each is from 0 to 1.
  struct Closeness {
    float newest = 0;   // in the last row
    float average = 0;  // a moving average over the last few rows
  };

  /// Takes the top logits of the row that gave the newest token.
  void add(std::span<const TopLogit> top_logits);
  Closeness closeness_of(Token token) const;

 private:
  struct Slot {
    Token token = -1;
    int row = 0;  // the last that had the token
    Closeness closeness;
  };

  /// A hash table in which a colliding token replaces the old one.
  std::vector<Slot> slots_ = std::vector<Slot>(16 * kCount);
  int rows_ = 0;
};

/// Sets `top_logits` to the highest of a row, in descending order.
void find_top_logits(std::span<const float> logits, sampling::Candidates& scratch,
                     std::vector<TopLogit>& top_logits);

/// The ranking of the row whose top logits these are.
Ranking rank(std::span<const TopLogit> top_logits);

}  // namespace lockstep::drafting
