#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "batch/result.h"

namespace lockstep::batch {

/// Works on many lines at once, and hands their results over in order. A slow line holds back the
/// results after it, but not the work on them. Once one has thrown, no further line starts.
/// Destroying it stops the work.
class BatchWorkers {
 public:
  using Work = std::function<BatchResult(std::size_t index, std::stop_token stop)>;

  /// Starts on the indices from 0 up to `count`.
  BatchWorkers(std::size_t count, int threads, Work work);
  ~BatchWorkers();

  /// The next result, or nothing if it is not ready in time. If its work threw, this does.
  std::optional<BatchResult> next(std::chrono::milliseconds patience);

  /// Results that are ready and have not been handed over.
  std::size_t waiting() const;

 private:
  std::optional<std::size_t> take_index(const std::stop_token& stop);
  void run(const std::stop_token& stop);

  const Work work_;

  mutable std::mutex mutex_;
  std::condition_variable_any has_room_;
  std::condition_variable has_next_;
  std::size_t end_;             // the count, or the first index whose work threw
  std::exception_ptr failure_;  // what it threw
  std::size_t next_to_start_ = 0;
  std::size_t next_to_hand_over_ = 0;
  std::map<std::size_t, BatchResult> waiting_;
  std::size_t waiting_bytes_ = 0;

  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace lockstep::batch
