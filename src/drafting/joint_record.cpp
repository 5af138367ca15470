#include "drafting/joint_record.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::drafting {
namespace {

constexpr double kPriorHitRate = 0.9;
constexpr double kPriorHitSamples = 2;
constexpr double kHitsKeptEachStep = 0.995;

/// In the order of hint_terms().
constexpr HintOdds::Terms kUsualHintWeights = {0, 1.4, 0.7, 0.2, -1.5, -0.25};
constexpr HintOdds::Terms kHintWeightVariances = {0.3, 0.1, 0.04, 0.3, 0.4, 0.04};
/// The share of the prior variances that returns with each outcome, since texts change as they go.
constexpr double kHintVarianceRegained = 0.003;

/// Neither source's word is taken for a certainty.
double bounded_log_odds(double chance) {
  constexpr double kLeast = 0.001;
  chance = std::clamp(chance, kLeast, 1 - kLeast);
  return std::log(chance / (1 - chance));
}

bool sources_agree(const Opinions& opinions) {
  return opinions.hint && opinions.hint->token == opinions.pick.token;
}

/// History's confidence only ever counts for its token, since a low one means that it knows little.
/// A model speaks against the token by being sure of another, even if it cannot name this one.
HintOdds::Terms hint_terms(const Opinions& opinions) {
  const bool agree = sources_agree(opinions);
  return {1,
          std::log1p(std::exp(bounded_log_odds(opinions.hint ? opinions.hint->chance : 0))),
          bounded_log_odds(opinions.hint_share.value_or(0.5F)),
          agree ? 1.0 : 0.0,
          opinions.hint_share ? 0.0 : 1.0,
          agree ? 0.0 : bounded_log_odds(opinions.pick.confidence)};
}

double weighted_terms(const HintOdds::Terms& weights, const HintOdds::Terms& terms) {
  return std::inner_product(weights.begin(), weights.end(), terms.begin(), 0.0);
}

/// The pick's share of what the hint leaves.
float share_without_hint(const Opinions& opinions) {
  const float own = opinions.pick.confidence;
  return own / std::max(own, 1 - opinions.hint_share.value_or(0));
}

}  // namespace

HintOdds::HintOdds() : weights_(kUsualHintWeights) {
  for (std::size_t i = 0; i < kTerms; ++i) covariance_[i][i] = kHintWeightVariances[i];
}

double HintOdds::chance(const Opinions& opinions) const {
  return 1 / (1 + std::exp(-weighted_terms(weights_, hint_terms(opinions))));
}

/// One step of a Kalman filter on the logistic curve.
void HintOdds::learn(const Opinions& opinions, bool hit) {
  const Terms terms = hint_terms(opinions);
  const double expected = chance(opinions);
  const double error = (hit ? 1 : 0) - expected;
  // The curve is flat where it is sure, and with that slope one surprise would move it too far.
  const double slope = std::max(expected * (1 - expected), error * error / 4);
  Terms gain{};
  for (std::size_t i = 0; i < kTerms; ++i) gain[i] = weighted_terms(covariance_[i], terms);
  const double damping = 1 + slope * weighted_terms(gain, terms);
  for (std::size_t i = 0; i < kTerms; ++i) {
    weights_[i] += gain[i] * error / damping;
    for (std::size_t j = 0; j < kTerms; ++j) {
      covariance_[i][j] = std::lerp(covariance_[i][j] - gain[i] * gain[j] * slope / damping,
                                    i == j ? kHintWeightVariances[i] : 0, kHintVarianceRegained);
    }
  }
}

void JointRecord::begin(std::span<const Token> tokens) {
  for (FadingMean* mean : {&first_.hits, &first_.rescues, &later_.hits, &later_.rescues, &chances_,
                           &squared_chances_}) {
    mean->fade(kHitsKeptEachStep);
  }
  for (std::size_t i = 0; i < opinions_.size() && position_ + i < tokens.size(); ++i) {
    learn(i, tokens[position_ + i]);
    if (draft_[i].token != tokens[position_ + i]) break;
  }
  draft_.clear();
  opinions_.clear();
  position_ = tokens.size();
}

void JointRecord::learn(std::size_t depth, Token right) {
  const Opinions& opinions = opinions_[depth];
  const bool hint_hit = opinions.hint && opinions.hint->token == right;
  if (opinions.hint) hint_odds_.learn(opinions, hint_hit);
  if (!hint_hit && !sources_agree(opinions)) {
    picks_.learn(share_without_hint(opinions), depth, opinions.pick.token == right);
  }
  const double hit = draft_[depth].token == right ? 1 : 0;
  Outcomes& outcomes = depth == 0 ? first_ : later_;
  outcomes.hits.add(hit);
  outcomes.rescues.add(hint_hit ? hit - 1 : hit, hint_hit ? 0 : 1);
  const double chance = draft_[depth].chance;
  chances_.add(chance);
  squared_chances_.add(chance * chance);
}

DraftToken JointRecord::choose(const Opinions& opinions) const {
  DraftToken chosen = opinions.pick;
  chosen.chance = static_cast<float>(picks_.chance(share_without_hint(opinions), draft_.size()));
  if (!opinions.hint) return chosen;
  const auto hint_chance = static_cast<float>(hint_odds_.chance(opinions));
  chosen.chance *= 1 - hint_chance;
  if (sources_agree(opinions) || hint_chance >= chosen.chance) {
    chosen = {.token = opinions.hint->token, .chance = hint_chance};
  }
  chosen.confidence = chosen.chance;
  return chosen;
}

void JointRecord::add(const DraftToken& chosen, const Opinions& opinions) {
  add(chosen);
  opinions_.push_back(opinions);
}

void JointRecord::add(DraftToken drafted) {
  drafted.prefix_chance = prefix_chance(draft_) * drafted.chance;
  draft_.push_back(drafted);
}

HitRates JointRecord::rates(std::size_t depth) const {
  const Outcomes& outcomes = depth == 0 ? first_ : later_;
  HitRates rates = {outcomes.hits.with_prior(kPriorHitRate, kPriorHitSamples),
                    std::max(0.0, outcomes.rescues.with_prior(kPriorHitRate, kPriorHitSamples))};
  const double mean = chances_.with_prior(rates.hit, kPriorHitSamples);
  const double squared = squared_chances_.with_prior(rates.hit * rates.hit, kPriorHitSamples);
  rates.spread = std::sqrt(std::max(0.0, squared - mean * mean));
  return rates;
}

}  // namespace lockstep::drafting
