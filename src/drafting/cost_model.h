#pragma once

#include <array>
#include <cstddef>

#include "drafting/drafter.h"

namespace lockstep::drafting {

/// Learns what more rows add to the time of a step, from the steps that run anyway.
///
/// The logarithm of a step's time is a level, which wanders with the context's length and the
/// machine's load, plus the growth from each of a few row counts to the next. A Kalman filter tells
/// them apart. Growth that no step measures drifts back to what is typical, so that a spell of
/// noise cannot end drafting for good.
class CostModel {
 public:
  CostModel();

  void observe(const StepShape& shape, double seconds);

  /// In steps of one row. It rises with the rows, and never faster than they do.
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
  bool timed_ = false;
  Vector costs_{};  // at each knot
};

}  // namespace lockstep::drafting
