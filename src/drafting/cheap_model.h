// The models that approximate the target's logits at a lower cost: a trained drafter, the target's
// MTP head, a draft model, or the target's first layers.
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

/// To draft, call read_backlog() for each choice, start() once, and extend() for each further
/// token. A block drafter has fill_block() in place of the last two.
class CheapModel {
 public:
  virtual ~CheapModel() = default;

  virtual const model::Capabilities& caps() const = 0;
  /// The most proposals that start() takes.
  virtual int max_group() const { return caps().max_step_outputs; }

  /// How many tokens it must read before it can start on this choice.
  virtual int backlog(const Proposal& /*proposal*/) { return 0; }
  /// Catches up with the choice, by `most` tokens at most, and returns how many it ran. It is
  /// separate from start(), so that it is not timed as a pass.
  virtual int read_backlog(const Proposal& /*proposal*/, int /*most*/) { return 0; }

  /// One pass, for a row of logits after each proposal's tokens. Appends to `scratch` a sequence
  /// for each, which is for extend() and may be dropped at any time.
  virtual model::StepOutput start(std::span<const Proposal* const> group,
                                  std::vector<model::State>& scratch) = 0;
  /// One pass, with a token for some of those sequences.
  virtual model::StepOutput extend(std::span<const model::Feed> feeds) = 0;

  /// For a block drafter, the most tokens that one pass can draft for each of `choices`; else 0.
  virtual int block_tokens(int /*choices*/) const { return 0; }
  /// One pass, with a row for each of the `counts[i]` places after the tokens of `group[i]`.
  virtual model::StepOutput fill_block(std::span<const Proposal* const> /*group*/,
                                       std::span<const int> /*counts*/) {
    return {};
  }

  virtual void forget(ChoiceId /*id*/) {}
  /// As Drafter::release_memory().
  virtual std::size_t release_memory() { return 0; }
};

/// What to give as DraftPath::vocabulary for these choices. The output head is most of a draft
/// step's cost. Tokenizers number common tokens lowest, so a part of the head serves, but not for
/// every language.
int common_vocabulary(const model::Capabilities& caps, std::span<const Proposal* const> group);

/// Drafts on forks of the target's own sequences, so it has no state to keep or catch up.
std::unique_ptr<CheapModel> make_self_draft_model(model::Runner& target, model::DraftPath path);

/// A second model with its own KV cache. Of a text that is longer than its context, it sees the
/// end.
std::unique_ptr<CheapModel> make_draft_model(std::unique_ptr<model::Runner> runner);

/// Throws an invalid_argument Error that says what differs, unless the ids mean the same to both.
void check_same_vocabulary(const tokenizer::Tokenizer& target, const tokenizer::Tokenizer& draft);

}  // namespace lockstep::drafting
