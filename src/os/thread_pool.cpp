#include "os/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "os/machine.h"
#include "os/topology.h"

namespace lockstep {
namespace {

// A thread that waits spins for about 200 microseconds. It then offers its core to other threads,
// but stays awake for long enough to outlast the serial work within a step and between two steps.
constexpr int kSpins = 8192;
constexpr int kSpinsWhenCrowded = 64;
constexpr std::chrono::milliseconds kTimeAwake{2};

// Threads take tasks in runs. A run is one task, unless a share would then have more than this.
constexpr std::uint64_t kMaxShareRuns = 255;
constexpr int kRunBits = 18;
static_assert(kMaxShareRuns * ThreadPool::kMaxThreads < 1 << kRunBits);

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

/// All that a thread needs to take a run, in one word, so that a late thread never mixes two loops.
struct ThreadPool::Loop {
  explicit Loop(std::uint64_t packed)
      : number(packed >> kRunBits), runs(packed % (1 << kRunBits)) {}

  /// Where a thread's share begins.
  std::uint32_t first_run(int thread, int threads) const {
    return (runs * thread + threads - 1) / threads;
  }

  std::uint64_t number;  // 46 bits last for 20 years at 100,000 loops a second
  std::uint32_t runs;
};

ThreadPool::ThreadPool(int threads)
    : shares_(checked_thread_count(threads)), crowded_(size() > available_processors()) {
  try {
    start_workers();
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::out_of_memory, "cannot start {} threads: {}", size(), error.what());
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

// Thread 0 is whoever calls, so it is neither started nor bound.
void ThreadPool::start_workers() {
  const Topology topology(size());
  const Placement placement = topology.placement();
  nodes_ = placement.nodes;
  teams_ = std::vector<Team>(placement.teams.size());
  int end = 0;
  for (std::size_t team = 0; team < teams_.size(); ++team) {
    teams_[team].first = end;
    teams_[team].size = placement.teams[team].threads;
    end += teams_[team].size;
    for (int thread = std::max(teams_[team].first, 1); thread < end; ++thread) {
      topology.bind(workers_.emplace_back([this, thread, team] { work(thread, team); }),
                    placement.teams[team].processors);
    }
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  loop_ += 1 << kRunBits;
  started_.ring();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Bell::ring() {
  if (sleepers == 0) return;
  ++rings;
  rings.notify_all();
}

template <class Done>
void ThreadPool::wait_until(Bell& bell, Done done) const {
  for (int spins = crowded_ ? kSpinsWhenCrowded : kSpins; spins > 0; --spins) {
    if (done()) return;
    relax();
  }
  using Clock = std::chrono::steady_clock;
  for (const auto start = Clock::now(); !crowded_ && Clock::now() - start < kTimeAwake;) {
    if (done()) return;
    std::this_thread::yield();
  }
  ++bell.sleepers;
  for (std::uint32_t rings = bell.rings; !done(); rings = bell.rings) bell.rings.wait(rings);
  --bell.sleepers;
}

void ThreadPool::run(std::size_t count, const void* task, Invoke invoke) {
  if (tracer_) [[unlikely]] {
    return tracer_(count, [&](std::size_t index) { invoke(task, index, 0); });
  }
  if (count <= 1 || workers_.empty()) {
    for (std::size_t index = 0; index < count; ++index) invoke(task, index, 0);
    return;
  }
  const std::uint64_t runs = std::min<std::uint64_t>(count, kMaxShareRuns * shares_.size());
  const std::uint64_t packed = (Loop(loop_).number + 1) << kRunBits | runs;
  unfinished_.store(static_cast<std::uint32_t>(runs), std::memory_order_relaxed);
  task_ = task;
  invoke_ = invoke;
  count_ = count;
  loop_ = packed;
  started_.ring();
  // The caller visits every team, so the loop ends even if no worker turns up.
  for (Team& team : teams_) drain_team(Loop(packed), team, 0);
  wait_until(ended_, [&] { return unfinished_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::work(int thread, std::size_t team) {
  const FloatMode mode;
  for (std::uint64_t seen = 0;;) {
    wait_until(started_, [&] {
      const std::uint64_t newest = loop_;
      return std::exchange(seen, newest) != newest;
    });
    if (stopping_) return;
    const Loop loop(seen);
    drain_team(loop, teams_[team], thread);
    for (std::size_t distance = 1; distance < teams_.size(); distance *= 2) {
      drain_team(loop, teams_[(team + distance) % teams_.size()], thread);
    }
  }
}

// Returns once every run of the team has been taken by some thread.
void ThreadPool::drain_team(const Loop& loop, Team& team, int thread) {
  const bool has_others = teams_.size() > 1;
  const bool is_member = thread >= team.first && thread < team.first + team.size;
  const int start = is_member ? thread - team.first : thread;
  std::uint32_t finished = 0;
  int step = 0;
  for (; step < team.size; ++step) {
    if (!is_member && team.drained.load(std::memory_order_relaxed) == loop.number) break;
    finished += drain_share(loop, team.first + (start + step) % team.size, thread);
  }
  if (has_others && step == team.size) team.drained.store(loop.number, std::memory_order_relaxed);
  if (finished == 0) return;
  if (has_others) {
    const std::uint32_t runs =
        loop.first_run(team.first + team.size, size()) - loop.first_run(team.first, size());
    if ((team.finished += finished) < runs) return;
    finished = runs;
    team.finished.store(0, std::memory_order_relaxed);
  }
  if ((unfinished_ -= finished) == 0) ended_.ring();
}

// Returns how many runs this thread took. Nobody resets a share between loops: one that an earlier
// loop marked is untouched, and one that a later loop marked shows that this thread is late.
std::uint32_t ThreadPool::drain_share(const Loop& loop, int owner, int thread) {
  const std::uint32_t begin = loop.first_run(owner, size());
  const std::uint32_t end = loop.first_run(owner + 1, size());
  if (begin == end) return 0;
  std::atomic<std::uint64_t>& share = shares_[owner].taken;
  const std::uint64_t untouched = loop.number << 16;
  std::uint32_t finished = 0;
  for (std::uint64_t seen = share.load(std::memory_order_relaxed); seen >> 16 <= loop.number;) {
    const std::uint64_t taken = std::max(seen, untouched);
    const std::uint32_t front = begin + static_cast<std::uint8_t>(taken);
    const std::uint32_t back = end - static_cast<std::uint8_t>(taken >> 8);
    if (front == back) break;
    // Others' tasks are taken from the far end, which leaves the owner's stream unbroken.
    const std::uint64_t next = taken + (owner == thread ? 1 : 1 << 8);
    if (!share.compare_exchange_weak(seen, next, std::memory_order_relaxed)) continue;
    run_tasks(loop, owner == thread ? front : back - 1, thread);
    ++finished;
    seen = next;
  }
  return finished;
}

// A run that was taken keeps its loop open, so the loop's task is safe to read now and only now.
void ThreadPool::run_tasks(const Loop& loop, std::uint32_t index, int thread) {
  const auto first_task = [&](std::size_t at) {
    return count_ == loop.runs ? at : count_ * at / loop.runs;
  };
  for (std::size_t task = first_task(index), end = first_task(index + 1); task < end; ++task) {
    try {
      invoke_(task_, task, thread);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }
}

}  // namespace lockstep
