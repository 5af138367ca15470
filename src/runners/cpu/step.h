#pragma once

#include <algorithm>
#include <span>

#include "kernels/kernels.h"
#include "os/thread_pool.h"
#include "runners/cpu/scratch.h"
#include "runners/cpu/state/sequence.h"

namespace lockstep::cpu {

/// A feed's place in a step.
struct FeedRows {
  const model::Feed* feed;
  SequenceState* sequence;  // opened; its length is still the position of the first row
  std::size_t first_row;

  std::size_t count() const { return feed->tokens.size(); }
};

/// What every part of one forward pass shares.
struct Step {
  const kernels::Kernels& kernels;
  ThreadPool& pool;
  Scratch& scratch;
  std::span<const FeedRows> feeds;
  std::span<const int> positions;  // of each row
  std::span<const Rows> turns;     // for each rope and row, as Kernels::rotate takes them

  /// Calls `task(row)`. Four rows make a task: fewer are not worth waking a thread for, and four
  /// rows' input blocks fill whole cache lines.
  template <class Task>
  void for_each_row(std::size_t rows, const Task& task) const {
    constexpr std::size_t run = 4;
    pool.for_each(kernels::divide_up(rows, run), [&](std::size_t i, int) {
      for (std::size_t row = i * run; row < std::min(rows, (i + 1) * run); ++row) task(row);
    });
  }
};

}  // namespace lockstep::cpu
