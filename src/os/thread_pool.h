// The pool of threads that runs parallel loops, such as those of a forward pass.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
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

  bool try_lock() {
    const std::lock_guard guard(mutex_);
    if (issued_ != serving_) return false;
    ++issued_;
    return true;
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
///
/// The cost of a loop grows slowly with the pool. The caller
/// starts a loop by writing one word, from which each thread works out its share. Threads form
/// small teams (see topology.h). They look for leftovers in their own team and then in a few
/// others, and they report to their team, whose last finisher reports to the caller.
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

  /// Takes the place of the threads for every loop: it must call `task` once for each index below
  /// `count`. This is how a benchmark times the tasks of a pool that is larger than its machine.
  using Tracer =
      std::function<void(std::size_t count, const std::function<void(std::size_t)>& task)>;

  /// 0 means available_cores().
  explicit ThreadPool(int threads = 0);
  ~ThreadPool();

  int size() const { return static_cast<int>(shares_.size()); }
  /// How many memory nodes the threads are bound to. Each node's threads are consecutive, so the
  /// first tasks of a loop mostly run on the first node, and so on.
  int nodes() const { return nodes_; }

  /// Hold a Lease to call this. An empty tracer ends the tracing.
  void trace(Tracer tracer) { tracer_ = std::move(tracer); }

  /// Calls `task(index, thread)` once for each index below `count`, with `thread` below size(),
  /// and then rethrows the first exception. Allocates nothing. One loop at a time; none nested.
  template <class Task>
  void for_each(std::size_t count, const Task& task) {
    run(count, &task, [](const void* erased, std::size_t index, int thread) {
      (*static_cast<const Task*>(erased))(index, thread);
    });
  }

  /// For a caller without a Lease, whose work is too small to wait for another model's pass. If the
  /// pool is in use, it calls nothing and returns false.
  template <class Task>
  bool try_for_each(std::size_t count, const Task& task) {
    const std::unique_lock lock(leased_, std::try_to_lock);
    if (!lock) return false;
    const FloatMode float_mode;
    for_each(count, task);
    return true;
  }

 private:
  using Invoke = void (*)(const void* task, std::size_t index, int thread);

  // What one thread writes has a cache line of its own. Some processors fetch them in pairs.
  static constexpr std::size_t kApart = 128;

  struct Loop;

  /// The number of the last loop that took from the share, and then a byte each for how many runs
  /// of tasks that loop took from its back and from its front.
  struct alignas(kApart) Share {
    std::atomic<std::uint64_t> taken{0};
  };

  struct Team {
    int first = 0;  // thread
    int size = 0;
    alignas(kApart) std::atomic<std::uint32_t> finished{0};  // runs of the current loop
    alignas(kApart) std::atomic<std::uint64_t> drained{0};   // a loop with no run left to take
  };

  /// Wakes threads that have gone to sleep on a condition, and costs one read if there are none.
  struct alignas(kApart) Bell {
    std::atomic<int> sleepers{0};
    std::atomic<std::uint32_t> rings{0};

    void ring();
  };

  void start_workers();
  void run(std::size_t count, const void* task, Invoke invoke);
  void work(int thread, std::size_t team);
  void drain_team(const Loop& loop, Team& team, int thread);
  std::uint32_t drain_share(const Loop& loop, int owner, int thread);
  void run_tasks(const Loop& loop, std::uint32_t index, int thread);
  void stop();
  template <class Done>
  void wait_until(Bell& bell, Done done) const;

  std::vector<Share> shares_;
  std::vector<Team> teams_;
  std::vector<std::thread> workers_;
  bool crowded_;  // it has more threads than can run at once
  int nodes_ = 1;
  Tracer tracer_;

  alignas(kApart) FairMutex leased_;
  std::mutex error_mutex_;
  std::exception_ptr error_;

  alignas(kApart) std::atomic<std::uint64_t> loop_{0};  // a packed Loop
  const void* task_ = nullptr;
  Invoke invoke_ = nullptr;
  std::size_t count_ = 0;
  std::atomic<bool> stopping_{false};
  alignas(kApart) std::atomic<std::uint32_t> unfinished_{0};  // runs
  Bell started_;
  Bell ended_;
};

}  // namespace lockstep
