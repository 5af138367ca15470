#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "server/call.h"
#include "server/routes/prompt_results.h"

namespace lockstep::server {

/// The most token probabilities in one response, alternatives included. Each takes about 100 bytes
/// of its text.
inline constexpr std::size_t kMaxProbabilities = std::size_t{1} << 20;

/// How a generating route is to answer, by the fields that all of them share.
struct Delivery {
  /// Takes those fields from the call's body.
  explicit Delivery(Call& call);

  bool stream = false;
  bool include_usage = false;
  bool timings_per_token = false;
  bool return_drafted = false;
  bool verbose = false;
  std::chrono::seconds ping_interval{0};  // 0 or less sends none
};

struct Usage {
  int prompt = 0;  // with the cached tokens
  int cached = 0;
  int generated = 0;  // with the reasoning
  int reasoning = 0;
  int drafted = 0;
  int accepted = 0;
};

/// A request's generations, one for each prompt, read as one. Its choices are numbered prompt by
/// prompt. Destroying it cancels them.
class Run {
 public:
  /// Whatever is wrong with the request is thrown here, before any event.
  Run(Call& call, const Delivery& delivery, const std::vector<Prompt>& prompts, Params params);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// The next chunk, or nothing after the last. It sends a stream's events before it waits, and
  /// throws if the request has failed or is no longer wanted.
  std::optional<Chunk> next();
  void cancel_prompt_of(int choice);

  int choices() const { return static_cast<int>(progress_.size()); }
  bool finished() const { return unfinished_ == 0; }
  const Generation& generation_of(int choice) const { return *generations_[choice / per_prompt_]; }
  /// The sum of a choice's deltas so far, which leaves out any prefill.
  const Reply& reply(int choice) const { return progress_[choice].reply; }
  /// For a choice that has finished.
  const Completion& completion(int choice) const;
  /// Likewise: whether a limit ended it, rather than the model or a stop string.
  bool was_cut_short(int choice) const;

  // These are for when all have finished.

  Usage usage() const;
  /// `seed`, `exact`, `truncated`, `timings`, `replay` and `warnings`, and what else the request
  /// asked for.
  void add_report(LazyObject& response) const;

  /// The /completion results of this choice's prompt, once all its choices have finished.
  std::shared_ptr<const PromptResults> results_of(int choice) const;
  /// Adds `tokens`, `drafted` and `completion_probabilities`, if the request asked for them. An
  /// object with `logprobs` has the last already.
  void add_tokens(LazyObject& object, const Output& output) const;
  /// Adds what the request asked to be told with every chunk of a stream.
  void add_progress(Json& event, const Chunk& chunk) const;

  // Any thread may call these while it holds Context::runs_mutex.

  const Params& params() const { return generations_.front()->request().params; }
  bool belongs_to(const Tenant& tenant) const { return &call_.tenant == &tenant; }
  std::uint64_t number() const { return number_; }
  const std::string& id() const { return call_.id; }
  int generated() const { return generated_; }
  void end_reasoning();

 private:
  struct Progress {
    Reply reply;
    std::size_t calls = 0;
    int tokens = 0;
    int reasoning_tokens = 0;
  };

  void start(const Prompt& prompt, const Params& params);
  std::optional<Chunk> poll();
  void record(Chunk& chunk);
  void count_probabilities(std::size_t count);
  Json replay() const;
  void wake();
  void wait();

  Call& call_;
  const Delivery& delivery_;

  std::mutex mutex_;
  std::condition_variable woken_;
  bool has_news_ = false;

  // These come after what their callbacks use. A response shares them until it has been written.
  std::vector<std::shared_ptr<Generation>> generations_;
  std::size_t turn_ = 0;
  int per_prompt_ = 1;
  std::vector<Progress> progress_;
  int unfinished_ = 0;
  std::size_t probabilities_ = 0;
  std::atomic<int> generated_ = 0;
  Clock::time_point last_sent_ = Clock::now();

  std::list<Run*>::iterator listed_;
  std::uint64_t number_ = 0;  // among its tenant's runs
};

}  // namespace lockstep::server
