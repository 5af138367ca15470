// A long parallel loop, such as a model's load, on a pool that others need meanwhile.
#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <numeric>
#include <vector>

#include "os/thread_pool.h"

namespace lockstep {

/// No task starts later than this into a turn. It is long beside the cost of a turn, and short
/// beside a pause that a reader of another model's stream would notice.
inline constexpr std::chrono::milliseconds kTurnTime{20};

/// As ThreadPool::for_each(), for a caller without a Lease. It takes one for each turn, so whoever
/// waits for the pool gets it in between, however slow the disk or the tasks are.
template <class Task>
void for_each_in_turns(ThreadPool& pool, std::size_t count, const Task& task,
                       std::chrono::steady_clock::duration turn_time = kTurnTime) {
  constexpr std::size_t done = std::numeric_limits<std::size_t>::max();
  std::vector<std::size_t> left(count);
  std::iota(left.begin(), left.end(), std::size_t{0});
  for (; !left.empty(); std::erase(left, done)) {
    const ThreadPool::Lease lease(pool);
    const auto end = std::chrono::steady_clock::now() + turn_time;
    pool.for_each(left.size(), [&](std::size_t i, int thread) {
      // The first always runs, so that each turn gets somewhere.
      if (i > 0 && std::chrono::steady_clock::now() >= end) return;
      task(left[i], thread);
      left[i] = done;
    });
  }
}

}  // namespace lockstep
