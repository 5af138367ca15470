// Keeps one choice's drafts from slowing the other choices in its batch.
//
// All the choices wait for every row of a step. If rows simply went to the likeliest drafts, an
// easy text would race ahead while a hard one ran slower than without any drafts, and requests that
// started together would end later. So each choice has a lead: its tokens, less those that plain
// steps would have given it in the same time. The further behind it is, the more its tokens weigh.
#pragma once

#include <map>
#include <span>

#include "drafting/drafter.h"
#include "drafting/sizing.h"

namespace lockstep::drafting {

class Pacer {
 public:
  /// Sets the weight of each proposal's offer. Their mean is 1.
  void weigh(std::span<const Proposal> proposals, std::span<Offer> offers,
             const StepBudget& budget);
  /// The step that was last weighed takes this many times as long as it would without drafts.
  void charge(double stretch) { stretch_ = stretch; }
  void forget(ChoiceId id) { paces_.erase(id); }

 private:
  struct Pace {
    std::size_t generated = 0;
    double lead = 0;  // in tokens
  };

  std::map<ChoiceId, Pace> paces_;
  double stretch_ = 1;
};

}  // namespace lockstep::drafting
