#include "drafting/track_record.h"

#include <algorithm>
#include <cmath>

namespace lockstep::drafting {
namespace {

constexpr double kHopedHitRate = 0.9;
constexpr double kHopeSamples = 2;
constexpr double kHitsKeptEachStep = 0.995;

/// Of the first doubt, what returns with each guess, since a text changes as it goes.
constexpr double kDoubtRegained = 0.03;

/// A source that claims certainty can still be proved wrong.
constexpr double kSurest = 0.995;

}  // namespace

/// One step of a Kalman filter on the logistic curve.
void Correction::learn(double chance, bool hit) {
  doubt_ = std::lerp(doubt_, first_doubt_, kDoubtRegained);
  doubt_ /= 1 + doubt_ * chance * (1 - chance);
  log_odds_ += doubt_ * ((hit ? 1 : 0) - chance);
}

TrackRecord::TrackRecord(double doubt) : overall_(doubt / 2) {
  by_band_.fill(Correction(doubt / 2));
}

double TrackRecord::chance(float confidence) const {
  const double claimed = std::min<double>(confidence, kSurest);
  const double correction = overall_.log_odds() + by_band_[band(confidence)].log_odds();
  return claimed / (claimed + (1 - claimed) * std::exp(-correction));
}

std::size_t TrackRecord::band(float confidence) {
  constexpr std::array<float, kBands - 1> kEdges = {0.15F, 0.3F, 0.55F, 0.8F, 0.95F};
  return std::ranges::upper_bound(kEdges, confidence) - kEdges.begin();
}

void TrackRecord::begin(std::span<const Token> tokens) {
  hits_.fade(kHitsKeptEachStep);
  for (std::size_t i = 0; i < draft_.size() && position_ + i < tokens.size(); ++i) {
    const bool hit = draft_[i].token == tokens[position_ + i];
    hits_.add(hit ? 1 : 0);
    const double expected = chance(draft_[i].confidence);
    overall_.learn(expected, hit);
    by_band_[band(draft_[i].confidence)].learn(expected, hit);
    if (!hit) break;
  }
  draft_.clear();
  position_ = tokens.size();
}

void TrackRecord::add(Guess guess) {
  guess.reach = reach() * static_cast<float>(chance(guess.confidence));
  draft_.push_back(guess);
}

double TrackRecord::hit_rate() const { return hits_.over(kHopedHitRate, kHopeSamples); }

}  // namespace lockstep::drafting
