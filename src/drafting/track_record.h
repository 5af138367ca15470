#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "drafting/guess.h"

namespace lockstep::drafting {

/// A mean whose samples fade, so that without fresh ones it returns to a first belief.
class FadingMean {
 public:
  void add(double sample) {
    sum_ += sample;
    weight_ += 1;
  }
  void fade(double kept) {
    sum_ *= kept;
    weight_ *= kept;
  }
  bool empty() const { return weight_ == 0; }
  /// With the belief counted as `samples` samples.
  double over(double belief, double samples) const {
    return (sum_ + belief * samples) / (weight_ + samples);
  }

 private:
  double sum_ = 0;
  double weight_ = 0;
};

/// What to add to the log-odds that a source claims, learnt from how its guesses turn out.
class Correction {
 public:
  /// `doubt` is the variance of the correction before any guess.
  explicit Correction(double doubt = 0) : first_doubt_(doubt), doubt_(doubt) {}

  double log_odds() const { return log_odds_; }
  /// `chance` is what the guess was given, with every correction.
  void learn(double chance, bool hit);

 private:
  double first_doubt_;
  double doubt_;
  double log_odds_ = 0;
};

/// How one source's guesses have fared with one choice. Guesses are checked against the output, so
/// the first of a draft is judged even if it was not worth a row.
class TrackRecord {
 public:
  /// `doubt` is the variance of the error in the source's log-odds.
  explicit TrackRecord(double doubt);

  /// The last draft. Sizing may use only some of it.
  std::span<const Guess> draft() const { return draft_; }
  /// The chance that all of it is right.
  float reach() const { return draft_.empty() ? 1 : draft_.back().reach; }

  /// Judges the last draft by the choice's tokens, and starts an empty one at their end.
  void begin(std::span<const Token> tokens);
  /// Sets the guess's reach.
  void add(Guess guess);

  /// The chance that a guess not yet made will be right. It is hopeful about a source that has not
  /// been tried lately, which is what gets it tried again.
  double hit_rate() const;

 private:
  static constexpr std::size_t kBands = 6;
  static std::size_t band(float confidence);
  double chance(float confidence) const;

  std::vector<Guess> draft_;
  std::size_t position_ = 0;
  FadingMean hits_;
  Correction overall_;
  std::array<Correction, kBands> by_band_;  // of the confidence
};

}  // namespace lockstep::drafting
