#include "os/thread_pool.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "os/machine.h"

namespace lockstep {
namespace {

// About 200 microseconds, which outlasts sampling, so workers stay awake between decode steps.
constexpr int kSpinsBeforeSleep = 8192;
constexpr int kSpinsWhenCrowded = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

int checked_thread_count(int threads) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads) {
    fail(ErrorKind::invalid_argument, "threads is {}; expected 1 to {}, or 0 for every core",
         threads, ThreadPool::kMaxThreads);
  }
  return threads == 0 ? available_cores() : threads;
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : shares_(checked_thread_count(threads)),
      spins_(size() > available_processors() ? kSpinsWhenCrowded : kSpinsBeforeSleep) {
  try {
    for (int thread = 1; thread < size(); ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::out_of_memory, "cannot start {} threads: {}", size(), error.what());
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++loop_;
  loop_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

template <class Done>
void ThreadPool::wait_until(std::atomic<std::uint32_t>& value, std::atomic<int>& sleepers,
                            Done done) const {
  for (int spin = 0; spin < spins_; ++spin) {
    if (done(value.load(std::memory_order_acquire))) return;
    relax();
  }
  ++sleepers;
  for (std::uint32_t seen = value; !done(seen); seen = value) value.wait(seen);
  --sleepers;
}

void ThreadPool::run(std::size_t count, const void* task, Invoke invoke) {
  if (count <= 1 || workers_.empty()) {
    for (std::size_t index = 0; index < count; ++index) invoke(task, index, 0);
    return;
  }
  task_ = task;
  invoke_ = invoke;
  unfinished_.store(static_cast<std::uint32_t>(count), std::memory_order_relaxed);
  const std::size_t threads = shares_.size();
  for (std::size_t i = 0; i < threads; ++i) {
    const std::uint64_t begin = (count * i + threads - 1) / threads;
    const std::uint64_t end = (count * (i + 1) + threads - 1) / threads;
    shares_[i].range.store(end << 32 | begin, std::memory_order_release);
  }
  ++loop_;
  if (sleeping_workers_ > 0) loop_.notify_all();
  drain(0);
  wait_until(unfinished_, sleeping_caller_, [](std::uint32_t left) { return left == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::work(int thread) {
  const FloatMode mode;
  for (std::uint32_t seen = 0;;) {
    wait_until(loop_, sleeping_workers_,
               [&](std::uint32_t loop) { return std::exchange(seen, loop) != loop; });
    if (stopping_) return;
    drain(thread);
  }
}

// A claimed task keeps its loop open, so task_ is safe to read after the claim and only then.
void ThreadPool::drain(int thread) {
  std::uint32_t finished = 0;
  for (int step = 0; step < size(); ++step) {
    std::atomic<std::uint64_t>& share = shares_[(thread + step) % size()].range;
    for (std::uint64_t range = share.load(std::memory_order_relaxed);;) {
      const auto next = static_cast<std::uint32_t>(range);
      const auto end = static_cast<std::uint32_t>(range >> 32);
      if (next >= end) break;
      // Others' tasks are taken from the far end, which leaves the owner's stream unbroken.
      const std::uint64_t rest = step == 0 ? range + 1 : range - (std::uint64_t{1} << 32);
      if (!share.compare_exchange_weak(range, rest, std::memory_order_acquire)) continue;
      try {
        invoke_(task_, step == 0 ? next : end - 1, thread);
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        if (!error_) error_ = std::current_exception();
      }
      ++finished;
      range = rest;
    }
  }
  if (finished > 0 && (unfinished_ -= finished) == 0 && sleeping_caller_ > 0) {
    unfinished_.notify_one();
  }
}

}  // namespace lockstep
