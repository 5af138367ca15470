// Schedules the passes of an embedder or a reranker.
#pragma once

#include <condition_variable>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/embedding/pooling.h"
#include "lockstep/progress.h"

namespace lockstep::engine {

/// Runs the passages of any number of threads in shared passes, a piece of each call in turn. It
/// has no thread of its own: whichever caller finds the model free leads the next pass for all.
class Batcher {
 public:
  Batcher(std::unique_ptr<model::PassageReader> reader, std::size_t width,
          std::size_t batch_tokens);

  /// As PoolingJob::pooled(). The handler is called on this thread between passes, and may cancel.
  std::vector<std::vector<float>> pool(std::span<const Passage> passages, Pooling pooling,
                                       const ProgressHandler& on_progress);

  /// As PassageReader::release_memory(), between two passes.
  std::size_t release_memory();

 private:
  struct Call {
    PoolingJob job;  // only the leader of a pass touches it while the call is waiting
    std::uint64_t tokens_read = 0;
    std::exception_ptr error;
    bool ended = false;
  };

  void lead_pass(std::unique_lock<std::mutex>& lock);
  void run_pass(std::span<Call* const> calls, std::vector<Call*>& served);

  std::unique_ptr<model::PassageReader> reader_;
  std::size_t width_;
  std::size_t batch_tokens_;

  std::mutex mutex_;
  std::condition_variable pass_ended_;
  std::list<Call*> waiting_;
  std::uint64_t passes_ = 0;
  bool in_pass_ = false;
  std::size_t released_bytes_ = 0;  // that no caller has reported yet
  bool wants_release_ = false;
};

}  // namespace lockstep::engine
