#include "drafting/track_record.h"

#include <algorithm>

namespace lockstep::drafting {
namespace {

constexpr double kHopedHitRate = 0.9;
constexpr double kHopeSamples = 2;
constexpr double kHitsKeptEachStep = 0.985;

/// A source's word counts as this many guesses.
constexpr double kTrustSamples = 12;
constexpr double kErrorsKeptEachGuess = 0.98;

}  // namespace

std::size_t TrackRecord::band(float confidence) {
  constexpr std::array<float, kBands - 1> kEdges = {0.15F, 0.3F, 0.55F, 0.8F, 0.95F};
  return std::ranges::upper_bound(kEdges, confidence) - kEdges.begin();
}

void TrackRecord::begin(std::span<const Token> tokens) {
  hits_.fade(kHitsKeptEachStep);
  for (std::size_t i = 0; i < draft_.size() && position_ + i < tokens.size(); ++i) {
    const double hit = draft_[i].token == tokens[position_ + i] ? 1 : 0;
    hits_.add(hit);
    FadingMean& errors = errors_[band(draft_[i].confidence)];
    errors.fade(kErrorsKeptEachGuess);
    errors.add(hit - draft_[i].confidence);
    if (hit == 0) break;
  }
  draft_.clear();
  position_ = tokens.size();
}

void TrackRecord::add(Guess guess) {
  const double chance = guess.confidence + errors_[band(guess.confidence)].over(0, kTrustSamples);
  guess.reach = reach() * static_cast<float>(std::clamp(chance, 0.0, 1.0));
  draft_.push_back(guess);
}

double TrackRecord::hit_rate() const { return hits_.over(kHopedHitRate, kHopeSamples); }

}  // namespace lockstep::drafting
