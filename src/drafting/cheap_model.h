#pragma once

#include <memory>
#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "model/state.h"

namespace lockstep::tokenizer {
class Tokenizer;
}

namespace lockstep::drafting {

/// Gives logits like the target's for less: a draft model, the first layers, or an MTP head.
class CheapModel {
 public:
  virtual ~CheapModel() = default;

  virtual const model::Capabilities& caps() const = 0;
  /// The most proposals that start() takes.
  virtual int max_group() const { return caps().max_step_outputs; }

  /// How many tokens it must read before it can start on this choice.
  virtual int backlog(const Proposal& /*proposal*/) { return 0; }
  /// Called before each start(), apart from it so that the time of a pass is not mistaken.
  virtual void read_backlog(const Proposal& /*proposal*/) {}

  /// One pass, for a row of logits after each proposal's tokens. Appends to `scratch` a sequence
  /// for each, which is for extend() and may be dropped at any time.
  virtual model::StepOutput start(std::span<const Proposal* const> group,
                                  std::vector<model::State>& scratch) = 0;
  /// One pass, with a token for some of those sequences.
  virtual model::StepOutput extend(std::span<const model::Feed> feeds) = 0;

  virtual void forget(ChoiceId /*id*/) {}
};

/// Drafts on forks of the target's own sequences, so it has no state to keep or catch up.
/// `layers` is as in model::Shortcut.
std::unique_ptr<CheapModel> make_shortcut_model(model::Runner& target, int layers);

/// A second model with a cache of its own. A text longer than its context is drafted for from its
/// end.
std::unique_ptr<CheapModel> make_draft_model(std::unique_ptr<model::Runner> runner);

/// Throws an invalid_argument Error that says what differs, unless the ids mean the same to both.
void check_same_vocabulary(const tokenizer::Tokenizer& target, const tokenizer::Tokenizer& draft);

}  // namespace lockstep::drafting
