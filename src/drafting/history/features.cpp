#include "drafting/history/features.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "drafting/history/weights.h"

namespace lockstep::drafting {
namespace {

static_assert(std::size(kTokenWeights) == token_feature::kCount &&
                  std::size(kContextWeights) == context_feature::kCount,
              "the weights were fitted to other features; run scripts/fit_drafter.py");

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

void Features::clear() {
  context = {};
  candidates.clear();
  tokens_.clear();
}

Features::Candidate& Features::candidate_for(Token token) {
  const auto found = std::ranges::find(tokens_, token);
  if (found != tokens_.end()) return candidates[found - tokens_.begin()];
  tokens_.push_back(token);
  return candidates.emplace_back(Candidate{token});
}

DraftToken Features::best() const {
  const Hidden shared = add_weighted({}, context, kContextWeights);
  DraftToken top = {candidates.front().token};
  float total = 1;
  for (const Candidate& candidate : candidates) {
    const float odds = odds_of(add_weighted(shared, candidate.values, kTokenWeights));
    total += odds;
    if (odds > top.confidence) top = {candidate.token, odds};
  }
  top.confidence /= total;
  return top;
}

}  // namespace lockstep::drafting
