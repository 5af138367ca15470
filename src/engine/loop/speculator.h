#pragma once

#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "engine/loop/choice.h"

namespace lockstep::engine {

/// Gets the drafts for a step, and stands between the loop and a drafter that may be absent, wrong,
/// out of bounds or throwing.
class Speculator {
 public:
  Speculator(drafting::Drafter* drafter, const model::Capabilities& caps)
      : drafter_(drafter), caps_(caps) {}

  /// `shape` is the step's without drafts.
  void propose(std::span<Choice* const> planned, drafting::StepShape shape);
  void observe(Choice& choice, const drafting::Observation& observation);
  void observe_cost(std::span<const model::Feed> feeds, Clock::duration time);
  void forget(Choice& choice);

 private:
  int spare_rows(const drafting::StepShape& shape) const;
  void ask_drafter(drafting::StepShape shape);

  drafting::Drafter* drafter_;
  model::Capabilities caps_;
  std::vector<drafting::Proposal> proposals_;
  std::vector<Choice*> proposers_;
};

}  // namespace lockstep::engine
