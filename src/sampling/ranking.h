#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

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

/// Sorts ranks whose slots ascend. `spare` is as long.
void sort_ranks(std::span<Rank> ranks, std::span<Rank> spare);

/// Ascending. `spare` is as long.
void sort_keys(std::span<std::uint32_t> keys, std::span<std::uint32_t> spare);

/// The rank that sorting would put at `place`. Overwrites `ranks`.
Rank nth_rank(std::span<Rank> ranks, std::size_t place);

/// A guess, from a sample, at a threshold that `count` of the values reach and not many more.
float estimate_threshold(std::span<const float> values, std::size_t count);

}  // namespace lockstep::sampling
