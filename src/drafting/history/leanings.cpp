#include "drafting/history/leanings.h"

#include <algorithm>
#include <cmath>

#include "sampling/candidates.h"

namespace lockstep::drafting {
namespace {

constexpr float kWidestGap = 16;
constexpr float kLeaningKeptEachRow = 0.8F;

}  // namespace

void Leanings::add(std::span<const Contender> contenders) {
  ++rows_;
  for (const auto [token, gap] : contenders) {
    const float newest = std::max(0.0F, 1 - gap / kWidestGap);
    const float lasting = towards(token).lasting + (1 - kLeaningKeptEachRow) * newest;
    slots_[token % slots_.size()] = {token, rows_, {newest, lasting}};
  }
}

Leanings::Leaning Leanings::towards(Token token) const {
  const Slot& slot = slots_[token % slots_.size()];
  if (slot.token != token) return {};
  if (slot.row == rows_) return slot.leaning;
  const auto age = static_cast<float>(rows_ - slot.row);
  return {.lasting = slot.leaning.lasting * std::pow(kLeaningKeptEachRow, age)};
}

void find_contenders(std::span<const float> logits, sampling::Candidates& scratch,
                     std::vector<Contender>& contenders) {
  scratch.reset(logits);
  contenders.clear();
  const std::span<const sampling::Rank> best = scratch.ranked(Leanings::kContenders);
  for (const sampling::Rank rank : best) {
    const auto token = static_cast<Token>(sampling::rank_slot(rank));
    contenders.push_back({token, logits[sampling::rank_slot(best[0])] - logits[token]});
  }
}

}  // namespace lockstep::drafting
