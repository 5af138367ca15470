#include "sampling/candidates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "kernels/elementary.h"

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

float saturate(double logit) {
  return static_cast<float>(std::clamp<double>(logit, kLowestLogit, -kLowestLogit));
}

void Candidates::reserve(std::size_t slots) {
  if (slots <= owned_.size()) return;
  weights_.resize(slots);
  tokens_.resize(slots);
  slots_.resize(slots);
  ranks_.resize(slots);
  spare_ranks_.resize(slots);
  // This one is last, so that all are tried again after a failed allocation.
  owned_.resize(slots);
}

void Candidates::reset(std::span<const TokenValue> listed) {
  reserve(listed.size());
  for (std::size_t slot = 0; slot < listed.size(); ++slot) {
    tokens_[slot] = listed[slot].token;
    owned_[slot] = listed[slot].value;
  }
  reset(std::span<const float>(owned_).first(listed.size()));
  every_token_ = false;
}

void Candidates::reset(std::span<const float> row) {
  reserve(row.size());
  logits_ = row;
  every_token_ = true;
  max_.reset();
  total_.reset();
  has_weights_ = false;
}

void Candidates::own_logits() {
  if (logits_.data() == owned_.data()) return;
  std::copy(logits_.begin(), logits_.end(), owned_.begin());
  logits_ = {owned_.data(), logits_.size()};
}

std::span<float> Candidates::edit_logits() {
  own_logits();
  max_.reset();
  total_.reset();
  has_weights_ = false;
  return {owned_.data(), logits_.size()};
}

std::optional<std::size_t> Candidates::slot_of(Token token) const {
  auto slot = static_cast<std::size_t>(token);
  if (!every_token_) {
    slot =
        std::lower_bound(tokens_.data(), tokens_.data() + logits_.size(), token) - tokens_.data();
  }
  if (slot >= logits_.size() || this->token(slot) != token || logits_[slot] == kRemoved) {
    return std::nullopt;
  }
  return slot;
}

void Candidates::add(Token token, double bias) {
  if (const auto slot = slot_of(token)) {
    float& logit = edit_logits()[*slot];
    logit = bias == kRemoved ? kRemoved : saturate(logit + bias);
  }
}

std::size_t Candidates::count() { return at_least(kLowestLogit).size(); }

float Candidates::max() {
  if (!max_) {
    const float highest = kernels::max_value(logits_, isa());
    if (highest == kRemoved) {
      fail(ErrorKind::invalid_argument,
           "no token is allowed here: the constraint and the biases forbid them all");
    }
    if (!std::isfinite(highest)) {
      fail(ErrorKind::invalid_argument, "a logit is {}", std::isnan(highest) ? "NaN" : "infinite");
    }
    max_ = highest;
  }
  return *max_;
}

std::span<const float> Candidates::weights() {
  if (!has_weights_) total_ = kernels::exp_sum(logits_, max(), weights_.data(), isa());
  has_weights_ = true;
  return {weights_.data(), logits_.size()};
}

double Candidates::total() {
  if (!total_) total_ = kernels::exp_sum(logits_, max(), nullptr, isa());
  return *total_;
}

double Candidates::log_total() { return max() + exact::log(total()); }

std::span<std::int32_t> Candidates::within(float low, float high) {
  return {slots_.data(), kernels::indexes_within(logits_, low, high, slots_.data(), isa())};
}

std::span<std::int32_t> Candidates::at_least(double logit) {
  return within(saturate(logit), INFINITY);
}

std::span<Rank> Candidates::ranks_of(std::span<const std::int32_t> slots) {
  for (std::size_t i = 0; i < slots.size(); ++i) ranks_[i] = make_rank(logits_[slots[i]], slots[i]);
  return {ranks_.data(), slots.size()};
}

std::span<Rank> Candidates::sorted_ranks_of(std::span<const std::int32_t> slots) {
  const std::span<Rank> ranks = ranks_of(slots);
  sort_ranks(ranks, spare_ranks_);
  return ranks;
}

std::span<std::int32_t> Candidates::ranking_up_to(Rank last, std::span<std::int32_t> slots) const {
  std::size_t kept = 0;
  for (const std::int32_t slot : slots) {
    slots[kept] = slot;
    kept += make_rank(logits_[slot], slot) <= last ? 1 : 0;
  }
  return slots.first(kept);
}

std::span<std::int32_t> Candidates::best(std::size_t count) {
  if (count == 0) return {};
  std::span<std::int32_t> found;
  for (std::size_t aim = std::min(count, logits_.size());; aim = aim * 4 + logits_.size() / 256) {
    const float threshold = count == 1 ? max() : estimate_threshold(logits_, aim);
    found = at_least(threshold);
    if (found.size() >= count || threshold <= kLowestLogit) break;
  }
  if (found.size() <= count) return found;
  return ranking_up_to(nth_rank(ranks_of(found), count - 1), found);
}

std::span<Rank> Candidates::ranked(std::size_t count) { return sorted_ranks_of(best(count)); }

std::span<Rank> Candidates::ranked_within(float low, float high) {
  return sorted_ranks_of(within(low, high));
}

void Candidates::keep(std::span<const std::int32_t> slots) {
  if (slots.size() == logits_.size()) return;
  if (every_token_) {
    std::copy(slots.begin(), slots.end(), tokens_.begin());
  } else {
    for (std::size_t i = 0; i < slots.size(); ++i) tokens_[i] = tokens_[slots[i]];
  }
  for (std::size_t i = 0; i < slots.size(); ++i) owned_[i] = logits_[slots[i]];
  logits_ = {owned_.data(), slots.size()};
  every_token_ = false;
  edit_logits();
}

void Candidates::keep_best(std::size_t count) {
  if (count < logits_.size()) keep(best(count));
}

void Candidates::replace_with(Token token) {
  tokens_[0] = token;
  every_token_ = false;
  logits_ = {owned_.data(), 1};
  edit_logits()[0] = 0;
}

}  // namespace lockstep::sampling
