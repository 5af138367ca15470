// Predicts what a cheap model's further passes would cost, and what they would add to a draft.
//
// Time and tokens are compared at a `speed`, in tokens per unit of CostModel::cost(). A draft's
// surplus is its expected tokens, less those that its time would have given at that speed.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "drafting/joint_record.h"
#include "drafting/sizing.h"

namespace lockstep::drafting {

/// The median of the last few timings of some work, so that an interrupted one does not count.
class RecentCost {
 public:
  static constexpr std::size_t kEnough = 3;

  void add(double cost);
  bool known() const { return count_ >= kEnough; }
  /// Until it is known, the least of `prior` and the timings.
  double or_at_most(double prior) const;
  /// The same, but any timing outweighs the prior.
  double or_else(double prior) const { return count_ == 0 ? prior : typical_; }

 private:
  std::array<double, 9> ring_{};
  std::size_t count_ = 0;
  double typical_ = 0;
};

/// The cost of a cheap model's passes. Each is learnt as a share of the target's step of as many
/// rows. They are facts about the machine and say nothing of any text, so all choices share them.
class PassCosts {
 public:
  /// A draft's first pass also makes the forks, and reads what the last step accepted.
  void observe(bool is_first, double share) { (is_first ? first_ : later_).add(share); }
  bool known() const { return first_.known(); }
  double first() const;
  double later() const;

 private:
  RecentCost first_;
  RecentCost later_;
};

/// What one choice is charged for each place in its draft that the model scores. Like StepBudget's
/// speeds, it assumes that all choices draft alike: the fewer that share a pass, the more each
/// pays.
struct PassPrices {
  double first = 0;
  double later = 0;
};

/// The surplus of `tokens` at `depth` in a draft, after a prefix that has this chance.
double surplus(std::span<const DraftToken> tokens, int depth, double chance,
               const StepBudget& budget, double speed);

struct Forecast {
  int places = 0;      // the best number of further ones for the model to score; at least 1
  double surplus = 0;  // of those, and of history's continuation of them
};

/// For the record's draft, which must be shorter than `max_length`. `hints` is history's
/// continuation of it.
Forecast forecast(const JointRecord& record, std::span<const DraftToken> hints, int max_length,
                  const PassPrices& prices, const StepBudget& budget, double speed);

}  // namespace lockstep::drafting
