// Draft tokens, and the calibration of their confidence against what was really accepted.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "lockstep/params.h"
#include "lockstep/token.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::drafting {

/// One token of a draft.
struct DraftToken {
  Token token = 0;
  float confidence = 0;     // the source's own estimate of the chance that it is accepted
  float prefix_chance = 0;  // the calibrated chance that it and all before it are right
  float chance = 0;         // the calibrated chance that it is right, if those before it are
};

/// The chance that all of a draft is right.
inline float prefix_chance(std::span<const DraftToken> draft) {
  return draft.empty() ? 1 : draft.back().prefix_chance;
}

/// A draft stops before an end token, since nothing would read the row after it.
inline bool may_draft(const DraftToken& drafted, const Params& params,
                      const tokenizer::Tokenizer& tokenizer) {
  return drafted.confidence >= params.speculative_p_min && !tokenizer.is_end(drafted.token);
}

/// A mean whose samples fade, so that without fresh ones it returns to a prior.
class FadingMean {
 public:
  /// `sum` is that of `count` samples.
  void add(double sum, double count = 1) {
    sum_ += sum;
    weight_ += count;
  }
  void fade(double kept) {
    sum_ *= kept;
    weight_ *= kept;
  }
  /// The mean, with `prior` counted as `samples` samples.
  double with_prior(double prior, double samples) const {
    return (sum_ + prior * samples) / (weight_ + samples);
  }

 private:
  double sum_ = 0;
  double weight_ = 0;
};

/// An offset to the log-odds that a source claims, learnt from which of its tokens are accepted.
class Correction {
 public:
  /// `variance` is that of the offset before any outcome is known.
  explicit Correction(double variance = 0) : initial_variance_(variance), variance_(variance) {}

  double log_odds() const { return log_odds_; }
  /// `chance` is the token's calibrated chance, with all corrections applied.
  void learn(double chance, bool hit);

 private:
  double initial_variance_;
  double variance_;
  double log_odds_ = 0;
};

/// Turns a source's confidence into a chance, with an offset for the source, one for the band that
/// the confidence is in, and one for the token's depth in its draft.
class Calibration {
 public:
  /// `variance` is that of the error in the source's log-odds, and `depth_variance` that of the
  /// further error at each depth.
  explicit Calibration(double variance, double depth_variance = 0);

  double chance(float confidence, std::size_t depth) const;
  void learn(float confidence, std::size_t depth, bool hit);

 private:
  static constexpr std::size_t kBands = 6;
  static constexpr std::size_t kDepths = 4;  // the last stands for all deeper ones
  static std::size_t band(float confidence);

  Correction overall_;
  std::array<Correction, kBands> by_band_;
  std::array<Correction, kDepths> by_depth_;
};

/// The accuracy of one source on one choice. Drafts are compared with the actual output, so the
/// first token of a draft is judged even if the step had no row for it.
class TrackRecord {
 public:
  /// `variance` is that of the error in the source's log-odds.
  explicit TrackRecord(double variance) : calibration_(variance) {}

  /// The last draft. Sizing may use only some of it.
  std::span<const DraftToken> draft() const { return draft_; }
  /// The chance that all of it is right.
  float prefix_chance() const { return drafting::prefix_chance(draft_); }
  const Calibration& calibration() const { return calibration_; }

  /// Judges the last draft by the choice's tokens, and starts an empty one at their end.
  void begin(std::span<const Token> tokens);
  /// Appends a token to the draft, and sets its chances.
  void add(DraftToken drafted);

 private:
  std::vector<DraftToken> draft_;
  std::size_t position_ = 0;
  Calibration calibration_;
};

}  // namespace lockstep::drafting
