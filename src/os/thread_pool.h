// The pool of threads that runs parallel loops, such as those of a forward pass.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/float_mode.h"

namespace lockstep {

/// A mutex that serves in order of arrival. With an ordinary one, a thread that steps a model in a
/// loop would take it again before a waiting thread had woken.
class FairMutex {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    const std::uint64_t ticket = issued_++;
    served_changed_.wait(guard, [&] { return serving_ == ticket; });
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    ++serving_;
    served_changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable served_changed_;
  std::uint64_t issued_ = 0;
  std::uint64_t serving_ = 0;
};

/// Runs loops on the calling thread and `threads - 1` workers.
///
/// Each thread starts on its own contiguous share, so that it streams through memory, and then
/// takes what is left of the others'. A loop ends when its tasks are done, not when every worker
/// has turned up, so a worker without a free core delays nobody.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  /// The sole use of a pool that several threads share, granted in order of arrival. It also gives
  /// the holder's thread the floating-point mode of the workers. Call no user's code while you hold
  /// one, since that code might use another model on the same pool.
  class Lease {
   public:
    explicit Lease(ThreadPool& pool) : lock_(pool.leased_) {}

   private:
    std::lock_guard<FairMutex> lock_;
    FloatMode float_mode_;
  };

  /// 0 means available_cores().
  explicit ThreadPool(int threads = 0);
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Calls `task(index, thread)` once for each index below `count`, with `thread` below size(),
  /// and then rethrows the first exception. Allocates nothing. One loop at a time; none nested.
  template <class Task>
  void for_each(std::size_t count, const Task& task) {
    run(count, &task, [](const void* erased, std::size_t index, int thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    });
  }

 private:
  using Invoke = void (*)(const void* task, std::size_t index, int thread);

  struct alignas(64) Share {
    std::atomic<std::uint64_t> range{0};  // the end in the high half, the next index in the low
  };

  void run(std::size_t count, const void* task, Invoke invoke);
  void work(int thread);
  void drain(int thread);
  void stop();
  template <class Done>
  void wait_until(std::atomic<std::uint32_t>& value, std::atomic<int>& sleepers, Done done) const;

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  int spins_;
  FairMutex leased_;
  std::mutex error_mutex_;
  std::exception_ptr error_;

  alignas(64) const void* task_ = nullptr;
  Invoke invoke_ = nullptr;
  std::atomic<std::uint32_t> loop_{0};
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<std::uint32_t> unfinished_{0};
  alignas(64) std::atomic<int> sleeping_workers_{0};
  std::atomic<int> sleeping_caller_{0};
};

}  // namespace lockstep
