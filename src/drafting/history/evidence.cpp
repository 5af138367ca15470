#include "drafting/history/evidence.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "drafting/history/weights.h"

namespace lockstep::drafting {
namespace {

static_assert(std::size(kClueWeights) == clue::kCount &&
                  std::size(kCircumstanceWeights) == circumstance::kCount,
              "the weights were fitted to other clues; run scripts/fit_drafter.py");

using Hidden = std::array<float, kHiddenUnits>;

Hidden add_weighted(Hidden sums, std::span<const float> inputs,
                    const float (*weights)[kHiddenUnits]) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == 0) continue;
    for (std::size_t unit = 0; unit < kHiddenUnits; ++unit) {
      sums[unit] += inputs[i] * weights[i][unit];
    }
  }
  return sums;
}

float odds_of(const Hidden& hidden) {
  constexpr float kHighestScore = 30;
  float score = kScoreBias;
  for (std::size_t unit = 0; unit < kHiddenUnits; ++unit) {
    score += std::max(hidden[unit], 0.0F) * kScoreWeights[unit];
  }
  return std::exp(std::min(score, kHighestScore));
}

}  // namespace

void Evidence::clear() {
  circumstances = {};
  candidates.clear();
  tokens_.clear();
}

Evidence::Candidate& Evidence::about(Token token) {
  const auto found = std::ranges::find(tokens_, token);
  if (found != tokens_.end()) return candidates[found - tokens_.begin()];
  tokens_.push_back(token);
  return candidates.emplace_back(Candidate{token});
}

Guess Evidence::weigh() const {
  const Hidden shared = add_weighted({}, circumstances, kCircumstanceWeights);
  Guess best = {candidates.front().token};
  float total = 1;
  for (const Candidate& candidate : candidates) {
    const float odds = odds_of(add_weighted(shared, candidate.clues, kClueWeights));
    total += odds;
    if (odds > best.confidence) best = {candidate.token, odds};
  }
  best.confidence /= total;
  return best;
}

}  // namespace lockstep::drafting
