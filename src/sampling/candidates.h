// The set of tokens that the sampler's stages narrow down, and the sorting and selection under it.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "kernels/logits.h"
#include "lockstep/token.h"

namespace lockstep::sampling {

/// A score and a slot in one integer. Ascending ranks run from the highest score down, and through
/// equal scores from the lowest slot up, so no two are equal and every algorithm orders them alike.
using Rank = std::uint64_t;

inline Rank make_rank(float score, std::size_t slot) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);  // -0 becomes +0
  const std::uint32_t descending = (bits >> 31) != 0 ? bits : bits ^ 0x7FFFFFFF;
  return Rank{descending} << 32 | slot;
}

constexpr std::size_t rank_slot(Rank rank) { return static_cast<std::uint32_t>(rank); }

/// Sorts ranks that are given in the order of their slots. `spare` is scratch of the same size.
void sort_ranks(std::span<Rank> ranks, std::span<Rank> spare);

/// Sorts in ascending order. `spare` is scratch of the same size.
void sort_keys(std::span<std::uint32_t> keys, std::span<std::uint32_t> spare);

/// The rank that sorting would put at `place`. Overwrites `ranks`.
Rank nth_rank(std::span<Rank> ranks, std::size_t place);

/// Estimates, from a sample, a threshold that `count` of the values reach and not many more.
float estimate_threshold(std::span<const float> values, std::size_t count);

/// The logit of a token that is no longer a candidate.
constexpr float kRemoved = -std::numeric_limits<float>::infinity();
constexpr float kLowestLogit = std::numeric_limits<float>::lowest();

/// The nearest finite float, so that no setting can make an infinity, and later a NaN, of a logit.
float saturate(double logit);

struct TokenValue {
  Token token;
  float value;
};

/// The tokens that can still be drawn at one position, and their logits.
///
/// The slots stay in the order of token ids and are never sorted: a stage finds its cut by passes
/// over them, or ranks only the few that matter. A slot may hold kRemoved. The caller's row is not
/// copied until something changes it.
class Candidates {
 public:
  explicit Candidates(const kernels::Kernels& isa = kernels::fastest_kernels()) : isa_(&isa) {}

  const kernels::Kernels& isa() const { return *isa_; }

  /// Starts with a slot for each token of the row, which must stay as it is meanwhile.
  void reset(std::span<const float> row);
  /// Starts with a slot for each of these tokens, which ascend.
  void reset(std::span<const TokenValue> listed);

  std::span<const float> logits() const { return logits_; }
  /// Clears the cached max() and total(), so finish editing before you call those again.
  std::span<float> edit_logits();
  /// Copies the logits, so that the caller's row may change.
  void own_logits();

  Token token(std::size_t slot) const {
    return every_token_ ? static_cast<Token>(slot) : tokens_[slot];
  }
  /// The token of each slot; empty while the slots are the token ids themselves.
  std::span<const Token> listed_tokens() const {
    return std::span(tokens_).first(every_token_ ? 0 : logits_.size());
  }
  /// Nothing for a token that is not a candidate.
  std::optional<std::size_t> slot_of(Token token) const;
  float logit_of(Token token) const {
    const auto slot = slot_of(token);
    return slot ? logits_[*slot] : kRemoved;
  }

  /// Adds to a candidate's logit; minus infinity removes it. Other tokens are skipped.
  void add(Token token, double bias);

  std::size_t count();
  /// A NaN or infinite logit is an error, and so is having no candidate.
  float max();
  /// Each slot's probability times total(): exp(logit - max()).
  std::span<const float> weights();
  double total();
  /// The logit at which a candidate would have probability 1.
  double log_total();

  /// The slots, ascending, of the candidates with at least this logit. The results of this and the
  /// next three are valid until the next call of count() or of any function below.
  std::span<std::int32_t> at_least(double logit);
  /// The slots, ascending, of the `count` best candidates, or of all there are.
  std::span<std::int32_t> best(std::size_t count);
  /// The same with the best first. Ties go to the lower token.
  std::span<Rank> ranked(std::size_t count);
  /// Those with logits from `low` up to, but not including, `high`; the best first.
  std::span<Rank> ranked_within(float low, float high);

  /// Moves those of `slots` that rank no worse than `last` to the front, and returns them.
  std::span<std::int32_t> ranking_up_to(Rank last, std::span<std::int32_t> slots) const;

  /// Drops all but these slots, which ascend.
  void keep(std::span<const std::int32_t> slots);
  void keep_best(std::size_t count);
  /// Leaves this token as the only candidate, whether or not it was one.
  void replace_with(Token token);

 private:
  void reserve(std::size_t slots);
  std::span<std::int32_t> within(float low, float high);
  std::span<Rank> ranks_of(std::span<const std::int32_t> slots);
  std::span<Rank> sorted_ranks_of(std::span<const std::int32_t> slots);

  const kernels::Kernels* isa_;
  std::span<const float> logits_;
  bool every_token_ = true;  // Slots are token ids, and tokens_ is unused.
  std::optional<float> max_;
  std::optional<double> total_;
  bool has_weights_ = false;

  // Each as long as the longest row so far.
  std::vector<float> owned_;
  std::vector<float> weights_;
  std::vector<Token> tokens_;
  std::vector<std::int32_t> slots_;
  std::vector<Rank> ranks_;
  std::vector<Rank> spare_ranks_;
};

}  // namespace lockstep::sampling
