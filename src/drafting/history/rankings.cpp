#include "drafting/history/rankings.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "sampling/candidates.h"

namespace lockstep::drafting {
namespace {

/// An entry averages about this many rankings.
constexpr float kMaxEntryWeight = 24;

std::uint32_t check_of(std::uint64_t key) { return key >> 32; }

constexpr float kWidestGap = 16;
constexpr float kClosenessDecay = 0.8F;

TopLogit top_logit(std::span<const float> logits, std::span<const sampling::Rank> best,
                   std::size_t place) {
  const auto token = static_cast<Token>(sampling::rank_slot(best[place]));
  return {token, logits[sampling::rank_slot(best[0])] - logits[token]};
}

}  // namespace

Ranking rank(std::span<const TopLogit> top_logits) {
  Ranking ranking;
  const std::size_t count = std::min(ranking.size(), top_logits.size());
  float total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    ranking[i] = {top_logits[i].token, std::exp(-top_logits[i].gap)};
    total += ranking[i].share;
  }
  for (std::size_t i = 0; i < count; ++i) ranking[i].share /= total;
  return ranking;
}

Ranking rank(std::span<const float> logits, sampling::Candidates& scratch) {
  scratch.reset(logits);
  std::array<TopLogit, std::tuple_size_v<Ranking>> top_logits;
  const std::span<const sampling::Rank> best = scratch.ranked(top_logits.size());
  for (std::size_t i = 0; i < best.size(); ++i) top_logits[i] = top_logit(logits, best, i);
  return rank(std::span(top_logits).first(best.size()));
}

RankingTable::RankingTable(std::size_t bytes) : entries_(std::bit_floor(bytes / sizeof(Entry))) {}

void RankingTable::add(std::uint64_t key, const Ranking& ranking, float weight) {
  Entry& entry = slot(key);
  if (entry.check != check_of(key)) entry = {.check = check_of(key)};
  entry.weight = std::min(entry.weight + weight, kMaxEntryWeight);
  const float rate = weight / entry.weight;
  for (Ranked& old : entry.tokens) old.share *= 1 - rate;
  for (const Ranked& fresh : ranking) {
    const float share = fresh.share * rate;
    const auto same = std::ranges::find(entry.tokens, fresh.token, &Ranked::token);
    if (same != entry.tokens.end()) {
      same->share += share;
    } else if (Ranked& weakest = *std::ranges::min_element(entry.tokens, {}, &Ranked::share);
               weakest.share < share) {
      weakest = {fresh.token, share};
    }
  }
}

const RankingTable::Entry* RankingTable::find(std::uint64_t key) const {
  const Entry& entry = slot(key);
  return entry.check == check_of(key) && entry.weight > 0 ? &entry : nullptr;
}

void RecentTopLogits::add(std::span<const TopLogit> top_logits) {
  ++rows_;
  for (const auto [token, gap] : top_logits) {
    const float newest = std::max(0.0F, 1 - gap / kWidestGap);
    const float average = closeness_of(token).average + (1 - kClosenessDecay) * newest;
    slots_[token % slots_.size()] = {token, rows_, {newest, average}};
  }
}

RecentTopLogits::Closeness RecentTopLogits::closeness_of(Token token) const {
  const Slot& slot = slots_[token % slots_.size()];
  if (slot.token != token) return {};
  if (slot.row == rows_) return slot.closeness;
  const auto age = static_cast<float>(rows_ - slot.row);
  return {.average = slot.closeness.average * std::pow(kClosenessDecay, age)};
}

void find_top_logits(std::span<const float> logits, sampling::Candidates& scratch,
                     std::vector<TopLogit>& top_logits) {
  scratch.reset(logits);
  top_logits.clear();
  const std::span<const sampling::Rank> best = scratch.ranked(RecentTopLogits::kCount);
  for (std::size_t i = 0; i < best.size(); ++i) top_logits.push_back(top_logit(logits, best, i));
}

}  // namespace lockstep::drafting
