// The thread pool.

#include <gtest/gtest.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "os/thread_pool.h"
#include "os/turns.h"
#include "support/errors.h"

namespace lockstep {
namespace {

// With no time for a turn, each turn runs one task, and gives the pool up before the next.
TEST(ThreadPool, RunsALongLoopInTurns) {
  ThreadPool pool(3);
  std::vector<int> calls(50);
  const auto call = [&](std::size_t i, int) { ++calls[i]; };
  for_each_in_turns(pool, calls.size(), call);
  std::size_t turns = 0;
  pool.trace([&](std::size_t count, const std::function<void(std::size_t)>& task) {
    ++turns;
    for (std::size_t i = 0; i < count; ++i) task(i);
  });
  for_each_in_turns(pool, calls.size(), call, {});
  EXPECT_EQ(calls, std::vector<int>(calls.size(), 2));
  EXPECT_GE(turns, calls.size() - 1);  // A loop of one task may go untraced.
}

// One team, and then several of unequal sizes.
TEST(ThreadPool, RunsEveryTaskOnce) {
  std::vector<std::size_t> counts(200);
  std::iota(counts.begin(), counts.end(), 0);
  counts.insert(counts.end(), {255, 510, 511, 1785, 1786, 20'011, 2, 20'011});
  for (const int threads : {1, 2, 7, 9, 43}) {
    ThreadPool pool(threads);
    for (const std::size_t count : counts) {
      std::vector<int> calls(count);
      pool.for_each(count, [&](std::size_t i, int thread) { calls[i] += thread < threads; });
      ASSERT_EQ(calls, std::vector<int>(count, 1));
    }
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  const auto throwing = [](std::size_t i, int) {
    if (i == 40) throw Error(ErrorKind::io, "task 40");
  };
  EXPECT_TRUE(
      testing::fails_with([&] { pool.for_each(50, throwing); }, ErrorKind::io, {"task 40"}));
  EXPECT_NO_THROW(pool.for_each(40, throwing));
}

// No task ends until all have begun, so every worker must wake, and each holds exactly one.
TEST(ThreadPool, UsesEveryThread) {
  constexpr int kThreads = 19;
  ThreadPool pool(kThreads);
  for (int round = 0; round < 5; ++round) {
    std::atomic<int> begun = 0;
    std::vector<int> calls(kThreads);
    pool.for_each(kThreads, [&](std::size_t, int thread) {
      ++calls[thread];
      for (++begun; begun < kThreads;) std::this_thread::yield();
    });
    ASSERT_EQ(calls, std::vector<int>(kThreads, 1));
  }
}

}  // namespace
}  // namespace lockstep
