// Speculative decoding. A drafter proposes a choice's next few tokens, the model evaluates them all
// in one pass, and the step loop keeps those that the sampler picks too. So a drafter affects only
// the speed, and may use any shortcut.
//
// This header is the interface that the step loop sees. auto_drafter.h implements it from these
// parts:
//
//   history/        drafts without a model, from earlier text and earlier logits
//   cheap_model     a trained drafter, the MTP head, a draft model or the first layers
//   model_source    drafts from one of those and from history together, where that pays
//   forecast        predicts what a cheap model's further passes would cost and gain
//   track_record    turns each source's confidence into a calibrated chance of acceptance
//   joint_record    decides between a cheap model's token and history's
//   sizing          learns what a row costs, and gives a step's rows to the likeliest drafts
//   pacing          favours the choices of a batch that the others' drafts have slowed
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "lockstep/params.h"
#include "lockstep/token.h"
#include "model/runner.h"
#include "model/salt.h"

namespace lockstep::sampling {
class Sampler;
}

namespace lockstep::drafting {

/// Identifies one choice of one request, from its first proposal to forget(). Ids are never reused.
using ChoiceId = std::uint64_t;

/// A choice that is about to decode its last token, and the place for its draft.
struct Proposal {
  ChoiceId id = 0;
  model::Salt salt = model::kNoSalt;
  const Params* params = nullptr;  // one object for all of a request's choices, until forget()
  /// The choice's sampler, which has accepted all of `tokens`. A copy that samples from a drafter's
  /// logits uses the same noise as the target, and forced_tokens() gives the text that a grammar
  /// dictates.
  const sampling::Sampler* sampler = nullptr;
  /// The prompt and the output, as the model sees them. The model has not read the last one yet.
  std::span<const Token> tokens;
  /// The target's state for all of them but the last. Fork it; never feed or cut it.
  model::SequenceId sequence = 0;
  /// How many leading tokens are as in the last proposal; 0 in the first. It is less than that
  /// proposal's count only after a rewind or a context shift.
  std::size_t unchanged = 0;
  std::size_t generated = 0;  // tokens of output so far, counting any that a shift removed
  int max_tokens = 0;         // within the request's limits and the step's room; may be 0
  int remaining = std::numeric_limits<int>::max();  // the most tokens that the answer may yet have
  int rows_per_token = 1;                           // 2 with guidance
  std::vector<Token>* draft = nullptr;              // empty, with room for max_tokens
  bool calls_user_code = false;         // the sampler does, so it must stay off a pool's threads
  std::span<const LoraScale> adapters;  // that the target runs this choice with
  const std::vector<model::PlacedChunk>* media = nullptr;  // as in the target's feeds
};

/// The size of a forward pass.
struct StepShape {
  int sequences = 0;
  int tokens = 0;
  int outputs = 0;  // rows of logits
};

/// The outcome of one choice's step. Every step that samples gives one, with or without a draft, so
/// a choice's first observation comes before its first proposal.
struct Observation {
  ChoiceId id = 0;
  model::Salt salt = model::kNoSalt;
  const Params* params = nullptr;
  /// The tokens whose logits the step returned: the last one that was certain, then the draft.
  std::span<const Token> inputs;
  std::size_t position = 0;  // of inputs[0]
  std::size_t accepted = 0;  // how many of the draft the sampler also picked
  /// Row `first_row + i` follows inputs[i]. Rows past `accepted` follow rejected tokens.
  const model::StepOutput* output = nullptr;
  std::size_t first_row = 0;
};

/// The step loop cuts a draft at `max_tokens` or at an id outside the vocabulary, and drops one
/// that is shorter than `speculative_n_min`. If a call throws, the choices concerned go on without
/// drafts. Choices with `draft` off are never shown to the drafter.
///
/// A caller can see how many drafted tokens were accepted. So what a drafter learns from one
/// choice's text may only serve choices with the same salt.
///
/// All calls but check() and read_row() come from the step loop between steps, when the target's
/// runner is free.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Throws if these settings ask for something that is not loaded. Called from any thread.
  virtual void check(const Params& /*params*/) const {}

  /// Fills the drafts for one step, whose size without them is `shape`. All the drafts together
  /// may add `spare_rows` rows; past that, the later ones are cut.
  virtual void propose(std::span<const Proposal> proposals, const StepShape& shape,
                       int spare_rows) = 0;

  /// These two let a drafter go through a step's logits on many threads, before the observations.
  /// After expect_rows(), read_row() is called once for any of the rows, with `thread` below
  /// `threads`. They may be left out, and their failures are ignored.
  virtual void expect_rows(std::size_t /*rows*/, int /*threads*/) {}
  virtual void read_row(const Params& /*params*/, const model::StepOutput& /*output*/,
                        std::size_t /*row*/, int /*thread*/) {}

  virtual void observe(const Observation& /*observation*/) {}

  /// The time that the runner took for a step, prompt chunks and all.
  virtual void observe_cost(const StepShape& /*shape*/, double /*seconds*/) {}

  /// The choice has ended with these tokens. It may never have been proposed for.
  virtual void forget(ChoiceId /*id*/, std::span<const Token> /*tokens*/) {}

  /// Gives the system back what no running choice needs, and returns the bytes.
  virtual std::size_t release_memory() { return 0; }
};

/// Keeps what a drafter remembers between requests apart for each salt, and so for each tenant. The
/// number of salts has no limit, so the values that were idle longest are dropped.
template <class Value>
class PerSalt {
 public:
  /// Null if there is no value for this salt.
  Value* find(model::Salt salt) {
    const auto found = slots_.find(salt);
    return found != slots_.end() ? &found->second.value : nullptr;
  }

  /// Makes the value if it is missing, and marks it as the newest.
  Value& edit(model::Salt salt) {
    Slot& slot = slots_[salt];
    slot.edited = ++edits_;
    return slot.value;
  }

  template <class Weigh>
  std::size_t total(const Weigh& weigh) const {
    std::size_t sum = 0;
    for (const auto& [salt, slot] : slots_) sum += weigh(slot.value);
    return sum;
  }

  /// Drops the oldest values until `weigh` sums to at most `limit`. The newest always stays.
  template <class Weigh>
  void trim(std::size_t limit, const Weigh& weigh) {
    const auto age = [](const auto& entry) { return entry.second.edited; };
    while (slots_.size() > 1 && total(weigh) > limit) {
      slots_.erase(std::ranges::min_element(slots_, {}, age));
    }
  }

 private:
  struct Slot {
    Value value;
    std::uint64_t edited = 0;
  };

  std::map<model::Salt, Slot> slots_;
  std::uint64_t edits_ = 0;
};

}  // namespace lockstep::drafting
