// Carries a request's output from the step loop to the thread that reads its Stream.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/result.h"

namespace lockstep::engine {

/// The loop appends to the result and records where each event ends. The reader then copies each
/// event out of the result. So the output is stored once, the reader pays for an event's
/// allocations, and a slow reader never blocks the loop.
class Channel {
 public:
  /// `result` has its pinned values and its empty choices.
  Channel(Result result, std::size_t expected_tokens);

  // For the step loop. After fail() these do nothing.

  void add_progress(const PromptProgress& progress);
  void set_prompt_probabilities(std::vector<TokenProbabilities> probabilities);
  /// Takes the contents of `output` and leaves it empty.
  void add_output(int choice, Output& output, const Timings& timings);
  /// Ends a choice. Its output stays as add_output() built it, and `ending` gives all the rest.
  void finish(int choice, Completion ending);
  void fail(ErrorKind kind, std::string_view message) noexcept;
  /// Fails without allocating, so that no reader waits for ever.
  void abandon() noexcept;

  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }
  /// How many times the reader has asked to end the reasoning.
  unsigned reasoning_ends() const { return reasoning_ends_.load(std::memory_order_relaxed); }

  // For the reader; see Stream.

  std::optional<Event> next();
  bool ready(std::chrono::milliseconds timeout);
  void on_ready(std::function<void()> wake);
  const Result& result();
  const Completion& completion(int choice);
  const std::vector<TokenProbabilities>& prompt_probabilities();
  /// Only the values pinned at the start may be read.
  const Result& pinned() const { return result_; }
  void cancel() { cancelled_ = true; }
  void end_reasoning() { ++reasoning_ends_; }

 private:
  /// A position in each of the lists of a choice's output.
  struct Offsets {
    std::size_t text = 0;
    std::size_t tokens = 0;
    std::size_t markers = 0;
  };

  struct Record {
    Event::Kind kind = Event::Kind::output;
    int choice = 0;
    Offsets end;
    PromptProgress progress;
    Timings timings;
  };

  struct Failure {
    ErrorKind kind;
    std::string message;
  };

  template <class Change>
  void publish(Change change);
  template <class Condition>
  void await(std::unique_lock<std::mutex>& lock, Condition condition);
  bool readable() const { return next_record_ < records_.size() || unfinished_ == 0; }
  void cut_output(const Record& record, Output& out) const;

  std::atomic<bool> cancelled_ = false;
  std::atomic<unsigned> reasoning_ends_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  Result result_;
  std::vector<Record> records_;
  std::size_t next_record_ = 0;
  std::vector<Offsets> read_;
  std::vector<bool> finished_;
  std::size_t unfinished_;
  bool prompt_scored_ = false;
  std::optional<Failure> failure_;

  std::mutex wake_mutex_;  // held while `wake_` runs, so that on_ready() waits for it to return
  std::function<void()> wake_;
};

}  // namespace lockstep::engine
