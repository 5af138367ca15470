#pragma once

#include <mutex>

#include "engine/loop/scheduler.h"
#include "engine/loop/speculator.h"
#include "lockstep/status.h"

namespace lockstep::engine {

/// The one loop behind every way of generating. It has no thread: its owner calls step() until it
/// is idle, and may add choices or use the runner in between.
class StepLoop {
 public:
  /// `drafter` may be null.
  StepLoop(model::Runner& runner, drafting::Drafter* drafter, const Options& options);

  void add(Choices&& choices);
  void cancel_all() { scheduler_.cancel_all(); }
  bool idle() const { return scheduler_.idle(); }
  /// One forward pass. What goes wrong in it goes to the streams that it concerns.
  void step();

  StateStore& store() { return store_; }
  /// How many tokens the searches for a prefix have compared, in the cache and in running choices.
  std::uint64_t compared_tokens() {
    return store_.memory().compared_tokens() + scheduler_.finder().compared_tokens();
  }
  /// Call this after using the store or the runner between steps.
  void refresh();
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
  sampling::Workspace workspace_;
  Status counters_;

  mutable std::mutex status_mutex_;
  Status status_;
};

}  // namespace lockstep::engine
