#include "sampling/ranking.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>

namespace lockstep::sampling {
namespace {

// Below this, comparing is faster than clearing and scanning a table of buckets.
constexpr std::size_t kFewRanks = 192;
constexpr int kBucketBits = 11;
constexpr std::size_t kBuckets = std::size_t{1} << kBucketBits;

}  // namespace

void sort_ranks(std::span<Rank> ranks, std::span<Rank> spare) {
  if (ranks.size() <= kFewRanks) return std::sort(ranks.begin(), ranks.end());
  // A stable radix sort on the score alone keeps the slots in order.
  std::array<std::array<std::uint32_t, kBuckets>, 3> starts{};
  const auto digit = [](Rank rank, int pass) {
    return rank >> (32 + pass * kBucketBits) & (kBuckets - 1);
  };
  for (const Rank rank : ranks) {
    for (int pass = 0; pass < 3; ++pass) ++starts[pass][digit(rank, pass)];
  }
  std::span<Rank> from = ranks;
  std::span<Rank> to = spare.first(ranks.size());
  for (int pass = 0; pass < 3; ++pass) {
    std::exclusive_scan(starts[pass].begin(), starts[pass].end(), starts[pass].begin(), 0U);
    for (const Rank rank : from) to[starts[pass][digit(rank, pass)]++] = rank;
    std::swap(from, to);
  }
  std::copy(from.begin(), from.end(), ranks.begin());
}

Rank rank_reaching(std::span<Rank> ranks, std::span<const float> weights, double mass) {
  // Each round keeps only the bucket in which the running sum reaches the mass.
  while (ranks.size() > kFewRanks) {
    Rank first = ranks[0];
    Rank last = first;
    for (const Rank rank : ranks) {
      first = std::min(first, rank);
      last = std::max(last, rank);
    }
    const int shift = std::max(0, static_cast<int>(std::bit_width(last - first)) - kBucketBits);
    std::array<double, kBuckets> sums{};
    for (const Rank rank : ranks) sums[(rank - first) >> shift] += weights[rank_slot(rank)];
    std::size_t bucket = 0;
    for (; bucket < (last - first) >> shift && sums[bucket] < mass; ++bucket) mass -= sums[bucket];
    const auto end = std::remove_if(ranks.begin(), ranks.end(),
                                    [&](Rank rank) { return (rank - first) >> shift != bucket; });
    ranks = {ranks.begin(), end};
  }
  std::sort(ranks.begin(), ranks.end());
  for (const Rank rank : ranks) {
    mass -= weights[rank_slot(rank)];
    if (mass <= 0) return rank;
  }
  return ranks.back();
}

float estimate_threshold(std::span<const float> values, std::size_t count) {
  constexpr std::size_t kSamples = 1024;
  const std::size_t stride = values.size() / kSamples | 1;
  // The margin makes a second try rare.
  const std::size_t place = count / stride * 5 / 4 + 2;
  if (values.size() < 2 * kSamples || place >= kSamples / 2) {
    return std::numeric_limits<float>::lowest();
  }
  std::array<float, kSamples> sample{};
  std::size_t taken = 0;
  for (std::size_t i = stride / 2; i < values.size() && taken < kSamples; i += stride) {
    sample[taken++] = values[i];
  }
  const auto nth = sample.begin() + place;
  if (place < 16) {
    std::partial_sort(sample.begin(), nth + 1, sample.begin() + taken, std::greater());
  } else {
    std::nth_element(sample.begin(), nth, sample.begin() + taken, std::greater());
  }
  return *nth;
}

}  // namespace lockstep::sampling
