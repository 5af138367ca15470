#pragma once

#include <span>
#include <vector>

#include "drafting/cost_model.h"
#include "drafting/guess.h"

namespace lockstep::drafting {

/// The prices in one step, in the units of CostModel::cost().
class StepBudget {
 public:
  /// `shape` is the step's without drafts.
  StepBudget(const CostModel& costs, const StepShape& shape, int spare_rows);

  /// Those that yield a token without any draft.
  int plain_rows() const { return plain_rows_; }
  int spare_rows() const { return spare_rows_; }

  /// Of the step with this many draft rows. Prompt chunks are left out, except that they make
  /// further rows dearer.
  double cost(int draft_rows) const;

  // These suppose that all the choices draft alike. A speed is a choice's tokens for a cost of 1.

  /// Of the step, with `length` tokens in each draft.
  double cost_of_length(int length) const { return cost(length * plain_rows_); }
  /// With the best part of this draft.
  double speed(std::span<const Guess> draft) const;
  /// With the best number of guesses that each cost `pass` and are right at this rate.
  double speed(double hit_rate, double pass, int max_length) const;

 private:
  const CostModel& costs_;
  int plain_rows_;
  int tokens_;
  int spare_rows_;
};

/// What a choice could draft.
struct Offer {
  std::span<const Guess> guesses;
  int rows_per_token = 1;
  int length = 0;  // the least to take; then what was taken
};

/// Gives a step's rows to the likeliest guesses, as far as that yields the most tokens for the
/// cost.
class Sizer {
 public:
  /// `spent` is what the guesses have cost already.
  void size(std::span<Offer> offers, const StepBudget& budget, double spent);

 private:
  struct Bid {
    float worth = 0;  // tokens for a row
    int depth = 0;
    Offer* offer = nullptr;
  };

  std::vector<Bid> bids_;
};

}  // namespace lockstep::drafting
