#include "drafting/track_record.h"

#include <algorithm>
#include <cmath>

namespace lockstep::drafting {
namespace {

/// The share of the initial variance that returns with each outcome, since texts change as they go.
constexpr double kVarianceRegained = 0.03;

/// A source that claims certainty can still be proved wrong.
constexpr double kSurest = 0.995;

}  // namespace

/// One step of a Kalman filter on the logistic curve.
void Correction::learn(double chance, bool hit) {
  variance_ = std::lerp(variance_, initial_variance_, kVarianceRegained);
  variance_ /= 1 + variance_ * chance * (1 - chance);
  log_odds_ += variance_ * ((hit ? 1 : 0) - chance);
}

Calibration::Calibration(double variance, double depth_variance) : overall_(variance / 2) {
  by_band_.fill(Correction(variance / 2));
  by_depth_.fill(Correction(depth_variance));
}

double Calibration::chance(float confidence, std::size_t depth) const {
  const double claimed = std::min<double>(confidence, kSurest);
  const double correction = overall_.log_odds() + by_band_[band(confidence)].log_odds() +
                            by_depth_[std::min(depth, kDepths - 1)].log_odds();
  return claimed / (claimed + (1 - claimed) * std::exp(-correction));
}

void Calibration::learn(float confidence, std::size_t depth, bool hit) {
  const double expected = chance(confidence, depth);
  overall_.learn(expected, hit);
  by_band_[band(confidence)].learn(expected, hit);
  by_depth_[std::min(depth, kDepths - 1)].learn(expected, hit);
}

std::size_t Calibration::band(float confidence) {
  constexpr std::array<float, kBands - 1> kEdges = {0.15F, 0.3F, 0.55F, 0.8F, 0.95F};
  return std::ranges::upper_bound(kEdges, confidence) - kEdges.begin();
}

void TrackRecord::begin(std::span<const Token> tokens) {
  for (std::size_t i = 0; i < draft_.size() && position_ + i < tokens.size(); ++i) {
    const bool hit = draft_[i].token == tokens[position_ + i];
    calibration_.learn(draft_[i].confidence, i, hit);
    if (!hit) break;
  }
  draft_.clear();
  position_ = tokens.size();
}

void TrackRecord::add(DraftToken drafted) {
  drafted.chance = static_cast<float>(calibration_.chance(drafted.confidence, draft_.size()));
  drafted.prefix_chance = prefix_chance() * drafted.chance;
  draft_.push_back(drafted);
}

}  // namespace lockstep::drafting
