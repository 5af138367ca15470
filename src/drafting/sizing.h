// Decides how long drafts are. It learns what extra rows add to the time of a step, and takes draft
// tokens for as long as they add more expected tokens than time.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "drafting/track_record.h"

namespace lockstep::drafting {

/// Learns what more rows add to the time of a step, from the steps that run anyway.
///
/// The logarithm of a step's time is a level, which wanders with the context's length and the
/// machine's load, plus the growth from each of a few row counts to the next. A Kalman filter tells
/// them apart. Growth that no step measures drifts back to what is typical, so that a spell of
/// noise cannot end drafting for good.
///
/// What is typical depends on the runner. Where experts are read from disk, each further row brings
/// experts of its own, so it costs most of a step.
class CostModel {
 public:
  explicit CostModel(const model::Capabilities& target = {});

  void observe(const StepShape& shape, double seconds);

  /// The time of a step relative to a one-row step. It rises with the rows, at most in proportion.
  double cost(int rows) const;
  /// What a cost of 1 now takes; 0 until a step has been timed.
  double seconds_per_step() const;

 private:
  static constexpr std::array kKnots = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64};
  static constexpr std::size_t kSize = kKnots.size();

  /// The level, then the growth up to each knot but the first.
  using Vector = std::array<double, kSize>;
  using Matrix = std::array<Vector, kSize>;

  void drift();
  void correct(int rows, double log_seconds);
  void tabulate();

  Vector typical_{};
  Matrix typical_covariance_{};
  Vector state_{};
  Matrix covariance_{};
  double noise_variance_;
  int sequences_ = 0;  // in the last step; 0 if the level is unknown
  int unsettled_steps_ = 0;
  bool timed_ = false;
  Vector costs_{};  // at each knot
};

/// The costs of drafting in one step, in the units of CostModel::cost().
class StepBudget {
 public:
  /// `shape` is the step's without drafts.
  StepBudget(const CostModel& costs, const StepShape& shape, int spare_rows);

  const CostModel& costs() const { return costs_; }
  /// The rows that yield a token without any draft.
  int plain_rows() const { return plain_rows_; }
  int spare_rows() const { return spare_rows_; }

  /// The cost of the step with this many draft rows. Prompt chunks are not counted, except that
  /// they make further rows cost more.
  double cost(int draft_rows) const;

  // These assume that all choices draft alike. A speed is one choice's expected tokens per unit of
  // cost.

  /// The cost of the step with `length` tokens in each draft.
  double cost_of_length(int length) const { return cost(length * plain_rows_); }
  /// The speed with the best prefix of this draft.
  double speed(std::span<const DraftToken> draft) const;

 private:
  const CostModel& costs_;
  int plain_rows_;
  int tokens_;
  int spare_rows_;
};

/// What a choice could draft.
struct Offer {
  std::span<const DraftToken> tokens;
  int rows_per_token = 1;
  int length = 0;         // the minimum before sizing, and the chosen length after it
  bool is_joint = false;  // a cheap model had a part in it
  double weight = 1;      // of each of its tokens; see pacing.h
};

/// Gives a step's rows to the likeliest draft tokens, so as to maximise weighted tokens per unit of
/// cost.
class Sizer {
 public:
  /// `spent` is what making the drafts has cost already. Returns the whole step's cost.
  double size(std::span<Offer> offers, const StepBudget& budget, double spent);

 private:
  struct Bid {
    double worth = 0;  // expected tokens per row, weighted
    int depth = 0;
    Offer* offer = nullptr;
  };

  std::vector<Bid> bids_;
};

}  // namespace lockstep::drafting
