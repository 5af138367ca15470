// The one loop behind every way of generating. Each step schedules, drafts, runs one forward pass,
// samples and commits. These objects take part, with each owner above what it owns:
//
//   Generator            the thread and the queue of new requests
//   +- Admission         checks a request, and makes its Job and its Choices
//   +- StepLoop
//      +- Speculator     asks the Drafter for drafts, and contains its failures
//      +- LogitReader    has the pool's threads sample and rank a step's rows
//      +- StateStore     the PrefixCache, the CacheFolder and the memory budget
//      +- Scheduler      picks the choices and the tokens of each step; its
//         |              EncodingQueue encodes a piece of an image or a sound first
//         +- Choice      one completion of a request
//            +- Job      shared by the request's choices: its parameters, and the
//            |           Channel that carries the output to the caller's Stream
//            +- Track    the tokens (a ContextWindow) and the model's State for them
//            +- Answer   the Sampler, the banned strings and the text (a Transcript)
//
// Tokens go from a Track to the Runner as feeds. Rows of logits come back to the Answer, which
// samples a token, sends it to the Channel and hands it to the Track for the next step.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "engine/loop/choice.h"
#include "engine/loop/scheduler.h"
#include "lockstep/status.h"

namespace lockstep::engine {

/// Gets the drafts for a step. It shields the loop from a drafter that is absent, throws, or
/// returns invalid tokens or too many.
class Speculator {
 public:
  Speculator(drafting::Drafter* drafter, const model::Capabilities& caps)
      : drafter_(drafter), caps_(caps) {}

  /// `shape` is the step's without drafts.
  void propose(std::span<Choice* const> planned, drafting::StepShape shape);
  void observe(Choice& choice, const drafting::Observation& observation);
  void observe_cost(std::span<const model::Feed> feeds, Clock::duration time);
  void forget(Choice& choice);
  std::size_t release_memory() { return drafter_ != nullptr ? drafter_->release_memory() : 0; }

 private:
  int spare_rows(const drafting::StepShape& shape) const;
  void ask_drafter(drafting::StepShape shape);

  drafting::Drafter* drafter_;
  model::Capabilities caps_;
  std::vector<drafting::Proposal> proposals_;
  std::vector<Choice*> proposers_;
};

/// Does the heavy work on a step's logits on all threads: the samples of each choice, and the
/// drafter's reading of each row. It only computes ahead. The choices then commit one by one, in
/// order, and compute whatever is missing, so this may give up at any point.
class LogitReader {
 public:
  /// Either may be null.
  LogitReader(std::shared_ptr<ThreadPool> pool, drafting::Drafter* drafter);

  void read(std::span<Choice* const> planned, const model::StepOutput& output);
  /// That of the loop's own thread.
  sampling::Workspace& workspace() { return workspaces_.front(); }

 private:
  struct Task {
    enum class Kind { sample, show_drafter };

    Kind kind;
    Choice* choice;
    Round round;
    std::size_t begin;  // among the round's rows
    std::size_t end;
  };

  void plan(std::span<Choice* const> planned, const model::StepOutput& output);
  void run(const Task& task, int thread);

  std::shared_ptr<ThreadPool> pool_;
  drafting::Drafter* drafter_;
  std::vector<sampling::Workspace> workspaces_;  // for each thread
  std::vector<Task> tasks_;
};

/// The loop has no thread of its own. Its owner calls step() until it is idle, and may add choices
/// or use the runner in between.
class StepLoop {
 public:
  /// `drafter` may be null.
  StepLoop(model::Runner& runner, drafting::Drafter* drafter, const Options& options);

  void add(Choices&& choices);
  void cancel_all() { scheduler_.cancel_all(); }
  bool idle() const { return scheduler_.idle(); }
  /// Runs a piece of an encoding, one forward pass, or both. It never throws: errors go to the
  /// streams of the requests concerned.
  void step();

  StateStore& store() { return store_; }
  /// How many tokens the searches for a prefix have compared, in the cache and in running choices.
  std::uint64_t compared_tokens() {
    return store_.memory().compared_tokens() + scheduler_.finder().compared_tokens();
  }
  /// Call this after using the store or the runner between steps.
  void refresh();
  /// Between steps, empties the cache and gives back what no choice needs. Returns the bytes.
  std::size_t release_memory();
  /// The one member that any thread may call.
  Status status() const;

 private:
  model::StepOutput run(std::span<const model::Feed> feeds);
  void commit(Choice& choice, const model::StepOutput& output, std::size_t first_row);
  void retire();
  void publish_status();

  model::Runner& runner_;
  StateStore store_;
  Scheduler scheduler_;
  Speculator speculator_;
  LogitReader logit_reader_;
  Status counters_;

  mutable std::mutex status_mutex_;
  Status status_;
};

}  // namespace lockstep::engine
