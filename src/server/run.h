// Runs a request that generates: it starts a generation for each prompt, waits for their chunks,
// hands those to the call's response, and sends what that has written.

#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "server/call.h"

namespace lockstep::server {

/// Destroying it cancels the generations.
class Run {
 public:
  /// Whatever is wrong with the request is thrown here, before any event.
  Run(Call& call, protocol::GenerationRequest request);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// Throws if the request fails or is no longer wanted.
  HttpResponse respond();

  // Any thread may call these while it holds Service::State::runs_mutex.

  const Call& call() const { return call_; }
  Json slot_json() const;
  void end_reasoning();

 private:
  /// Takes one chunk, if any generation has one.
  bool poll();
  void wake();
  void wait();

  Call& call_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool has_news_ = false;
  // These come after what their callbacks use. A response shares them until it has been written.
  std::vector<std::shared_ptr<Generation>> generations_;
  std::size_t polled_ = 0;  // the generation that gave the last chunk
  std::atomic<int> generated_ = 0;
  Clock::time_point last_sent_ = Clock::now();
  std::list<Run*>::iterator listed_;
  std::uint64_t number_ = 0;  // among its tenant's runs
};

}  // namespace lockstep::server
