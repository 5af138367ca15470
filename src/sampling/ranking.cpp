#include "sampling/ranking.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>

namespace lockstep::sampling {
namespace {

// Below this, comparing is faster than clearing and scanning a table of buckets.
constexpr std::size_t kFewItems = 192;

// A stable radix sort on the top 32 bits, which leaves a rank's slots in order.
template <class Item>
void sort_by_top_word(std::span<Item> items, std::span<Item> spare) {
  constexpr int kBucketBits = 11;
  constexpr std::size_t kBuckets = std::size_t{1} << kBucketBits;
  if (items.size() <= kFewItems) return std::sort(items.begin(), items.end());
  std::array<std::array<std::uint32_t, kBuckets>, 3> starts{};
  const auto digit = [](Item item, int pass) {
    return item >> (8 * sizeof(Item) - 32 + pass * kBucketBits) & (kBuckets - 1);
  };
  for (const Item item : items) {
    ++starts[0][digit(item, 0)];
    ++starts[1][digit(item, 1)];
    ++starts[2][digit(item, 2)];
  }
  std::span<Item> from = items;
  std::span<Item> to = spare.first(items.size());
  for (int pass = 0; pass < 3; ++pass) {
    std::exclusive_scan(starts[pass].begin(), starts[pass].end(), starts[pass].begin(), 0U);
    for (const Item item : from) to[starts[pass][digit(item, pass)]++] = item;
    std::swap(from, to);
  }
  std::copy(from.begin(), from.end(), items.begin());
}

}  // namespace

void sort_ranks(std::span<Rank> ranks, std::span<Rank> spare) { sort_by_top_word(ranks, spare); }

void sort_keys(std::span<std::uint32_t> keys, std::span<std::uint32_t> spare) {
  sort_by_top_word(keys, spare);
}

Rank nth_rank(std::span<Rank> ranks, std::size_t place) {
  // Counting by a byte at a time has none of the mispredicted branches of a partition.
  for (int shift = 56; ranks.size() > kFewItems; shift -= 8) {
    std::array<std::uint32_t, 256> counts{};
    for (const Rank rank : ranks) ++counts[rank >> shift & 255];
    std::size_t byte = 0;
    for (; place >= counts[byte]; ++byte) place -= counts[byte];
    std::size_t kept = 0;
    for (const Rank rank : ranks) {
      ranks[kept] = rank;
      kept += (rank >> shift & 255) == byte ? 1 : 0;
    }
    ranks = ranks.first(kept);
  }
  std::nth_element(ranks.begin(), ranks.begin() + place, ranks.end());
  return ranks[place];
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
