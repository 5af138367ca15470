// Decides which choices run in each step and with how many tokens, and keeps their state within the
// memory budget. It evicts cache entries first, and then pauses the newest choices.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/cache/state_store.h"
#include "engine/loop/admission.h"
#include "engine/loop/choice.h"
#include "engine/loop/encoding_queue.h"

namespace lockstep::engine {

/// Gives a track the state of its longest available prefix: from the cache, from disk, or from a
/// running track.
class StateFinder {
 public:
  StateFinder(model::Runner& runner, StateStore& store, const CheckpointOptions& checkpoints)
      : runner_(runner), store_(store), checkpoints_(checkpoints) {}

  /// If one of `running` will soon have evaluated a longer shared prefix, the track is left without
  /// a state. The other one then pauses at that prefix, and a later call forks it.
  void attach(Choice& choice, Track& track, std::span<const std::unique_ptr<Choice>> running);

  /// A shortcut for when `twin` belongs to an earlier choice of the same request, and both hold
  /// just the prompt. The twin has already searched, and evaluates the prompt for both.
  void attach_to_twin(Choice& choice, Track& track, Track& twin);

  /// How many tokens of running tracks the searches have compared.
  std::uint64_t compared_tokens() const { return compared_tokens_; }

 private:
  /// The prompt that was last compared with the wanted key, and how many tokens they share.
  struct KnownPrompt {
    const Token* tokens = nullptr;
    int common = 0;
  };

  int common_with(const Track& candidate, const StateKey& wanted, KnownPrompt& known);
  std::vector<int> checkpoints_for(const Choice& choice, const Track& track, int resume) const;

  model::Runner& runner_;
  StateStore& store_;
  CheckpointOptions checkpoints_;
  std::uint64_t compared_tokens_ = 0;
};

class Scheduler {
 public:
  Scheduler(model::Runner& runner, StateStore& store, const Options& options);

  void add(Choices&& choices);
  void cancel_all();
  bool idle() const { return choices_.empty(); }

  /// Does a piece of any encoding, and plans the next step. The span lasts until the next call.
  std::span<Choice* const> schedule();
  const drafting::StepShape& shape() const { return shape_; }
  /// The feeds of the planned step, with its drafts unless the budget has no room for them.
  std::span<const model::Feed> feeds();

  /// Call this from the handler of a step that threw. Its requests are run again, one at a time and
  /// without drafts, and only one that fails then gets the error. So a passing fault has the same
  /// outcome whether or not a request had company.
  void recover();
  /// Removes the choices that have stopped, and gives their states to the store. It cannot fail.
  /// The caller empties the list.
  Choices& take_stopped();
  /// Applies the cache's limit, if it has grown.
  void trim_cache();
  /// After a step, lets the store write a piece of what it will soon evict.
  void write_ahead();

  void report(Status& status) const;
  const StateFinder& finder() const { return finder_; }

 private:
  /// The decoding choices. If a step cannot hold them all, the next one starts at `next`.
  struct Rotation {
    std::vector<Choice*> choices;
    std::size_t next = 0;
  };

  /// For each track of a request, the first running choice's that holds just the prompt.
  using Twins = std::array<Track*, Choice::kMaxTracks>;

  std::span<const std::unique_ptr<Choice>> running() const {
    return std::span(choices_).first(running_count_);
  }
  void admit();
  void attach_states();
  void attach_tracks(Choice& choice, Twins& twins);
  bool may_resume(Choice& choice, std::size_t promised_bytes);
  void plan();
  void list_decoders();
  Choice* first_at_whole_chunk() const;
  void plan_decoding(Rotation& rotation, int max_tokens);
  void plan_prompts(Choice* at_whole_chunk);
  bool plan_one(Choice& choice, int max_tokens);
  std::size_t collect_feeds();
  bool pause_newest(std::size_t step_bytes);

  model::Runner& runner_;
  StateStore& store_;
  StateFinder finder_;
  int max_running_;
  int mixed_prompt_tokens_;

  Choices choices_;  // in order of arrival
  Choices stopped_;  // has capacity for all choices, so that moving one here cannot fail
  std::size_t running_count_ = 0;  // the choices after these are waiting
  std::uint64_t pauses_ = 0;
  EncodingQueue encodings_;  // points into the choices' jobs

  Rotation first_choices_;  // one of each request
  Rotation further_choices_;
  std::vector<Choice*> planned_;
  std::vector<Choice*> prompts_;
  std::vector<model::Feed> feeds_;
  drafting::StepShape shape_;
};

}  // namespace lockstep::engine
