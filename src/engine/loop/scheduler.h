#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/cache/state_finder.h"
#include "engine/loop/admission.h"

namespace lockstep::engine {

/// Decides which choices run in each step, with how many tokens, and within the state budget.
class Scheduler {
 public:
  Scheduler(model::Runner& runner, StateStore& store, const Options& options);

  void add(Choices&& choices);
  void cancel_all();
  bool idle() const { return choices_.empty(); }

  /// Plans the next step. The span lasts until the next call.
  std::span<Choice* const> schedule();
  const drafting::StepShape& shape() const { return shape_; }
  /// The feeds of the planned step, with its drafts unless the budget has no room for them.
  std::span<const model::Feed> feeds();

  /// The step threw. Fails the request in it; or, if there were several, runs them one at a time
  /// from now on and without drafts, so that only one that fails by itself is lost. Call it from
  /// the handler.
  void recover();
  /// Removes the choices that have stopped, and gives their states to the store. It cannot fail.
  /// The caller empties the list.
  Choices& take_stopped();
  /// Applies the cache's limit, if it has grown.
  void trim_cache();

  void report(Status& status) const;
  const StateFinder& finder() const { return finder_; }

 private:
  /// Choices that decode, and where the next step starts if one cannot hold them all.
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
  void plan_decoding(Rotation& rotation);
  void plan_prompts();
  bool plan_one(Choice& choice, int max_tokens);
  std::size_t collect_feeds();
  bool pause_newest(std::size_t step_bytes);

  model::Runner& runner_;
  StateStore& store_;
  StateFinder finder_;
  int max_running_;
  int mixed_prompt_tokens_;

  Choices choices_;                // in order of arrival
  Choices stopped_;                // has room for them all
  std::size_t running_count_ = 0;  // the rest wait
  std::uint64_t pauses_ = 0;

  Rotation first_choices_;  // one of each request
  Rotation further_choices_;
  std::vector<Choice*> planned_;
  std::vector<Choice*> prompts_;
  std::vector<model::Feed> feeds_;
  drafting::StepShape shape_;
};

}  // namespace lockstep::engine
