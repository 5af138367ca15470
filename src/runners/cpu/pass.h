// What the parts of one forward pass share: the kernels, the threads, the working memory, and the
// layout of the rows. A pass has one row for each token of each feed, in the order of the feeds.
// Once a decoder has written all its state, the pass narrows to the rows that return logits.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <span>

#include "base/error.h"
#include "kernels/kernels.h"
#include "os/memory.h"
#include "os/thread_pool.h"
#include "runners/cpu/state/sequence.h"

namespace lockstep::cpu {

/// A view of float rows. Each has room for whole panels of outputs.
struct Rows {
  float* data = nullptr;
  std::size_t count = 0;
  std::size_t width = 0;
  std::size_t stride = 0;

  float* operator[](std::size_t row) const { return data + row * stride; }
  Rows rows(std::size_t first, std::size_t size) const {
    return {(*this)[first], size, width, stride};
  }
  Rows columns(std::size_t first, std::size_t size) const {
    return {data + first, count, size, stride};
  }

  /// The extra cache line keeps rows of a power-of-two width out of each other's cache sets.
  static constexpr std::size_t stride_for(std::size_t width) {
    return kernels::round_up(width, kernels::kPanelRows) + kernels::kCacheLine / sizeof(float);
  }
  static constexpr std::size_t bytes(std::size_t count, std::size_t width) {
    return count * stride_for(width) * sizeof(float);
  }
};

/// The working memory of a pass: one block that is handed out like a stack. Each part of the
/// network says in advance how much it takes, and take() throws if their total proves too small.
class Scratch {
 public:
  /// Gives back all that is taken while it lives.
  class Scope {
   public:
    explicit Scope(Scratch& scratch) : scratch_(scratch), used_(scratch.used_) {}
    ~Scope() { scratch_.used_ = used_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Scratch& scratch_;
    std::size_t used_;
  };

  explicit Scratch(std::size_t bytes) : memory_(bytes) {}

  template <class T>
  static constexpr std::size_t bytes(std::size_t count) {
    return kernels::round_up(count * sizeof(T), kernels::kCacheLine);
  }

  /// Uninitialised values of a trivial type.
  template <class T>
  std::span<T> take(std::size_t count) {
    if (bytes<T>(count) > memory_.size() - used_) overflow(bytes<T>(count));
    auto* values = reinterpret_cast<T*>(memory_.data() + used_);
    used_ += bytes<T>(count);
    most_used_ = std::max(most_used_, used_);
    return {values, count};
  }

  Rows take_rows(std::size_t count, std::size_t width) {
    const std::size_t stride = Rows::stride_for(width);
    return {take<float>(count * stride).data(), count, width, stride};
  }

  /// The most that was taken at once since release_memory().
  std::size_t held_bytes() const { return most_used_; }
  /// Gives the pages back to the system. Call it between passes.
  void release_memory() {
    discard_pages({memory_.data(), memory_.size()});
    most_used_ = 0;
  }

 private:
  [[noreturn, gnu::cold]] void overflow(std::size_t wanted) const {
    fail(ErrorKind::out_of_memory,
         "a forward pass needs {} bytes of working memory, and {} were planned; this is a bug in "
         "Lockstep",
         used_ + wanted, memory_.size());
  }

  Memory memory_;
  std::size_t used_ = 0;
  std::size_t most_used_ = 0;
};

/// A feed's place in a pass.
struct FeedRows {
  const model::Feed* feed;
  SequenceState* sequence;  // open for the feed, and still of its old length; null in an encoder
  std::size_t first_row;
  std::size_t first_output;     // counted from `first_row`; feed->outputs rows follow
  std::size_t second_text = 0;  // as in model::Passage
  std::size_t skipped = 0;      // the feed's first tokens, which a narrowed pass has no rows for

  std::size_t count() const { return feed->size() - skipped; }
};

class Deltas;
class ExpertCache;
class Input;

/// A row's LoRA adapters, as in model::Feed.
using Mix = std::span<const LoraScale>;

/// Hidden states to copy out of a decoder's step.
struct Taps {
  std::span<const int> layers;  // as in Runner::tap_step()
  Rows states;                  // [the rows of the pass, layers.size() * width]
};

struct Pass {
  const kernels::Kernels& kernels;
  ThreadPool& pool;  // whoever runs the pass holds its Lease
  Scratch& scratch;
  std::span<const FeedRows> feeds;
  std::span<const int> positions;  // of each row
  std::span<const Rows>
      cos_sin;   // for each of the blueprint's ropes, as Kernels::rotate takes them
  Rows streams;  // a decoder's x, for a body that reads the saved streams itself
  // These two are set only for a model with per-layer inputs.
  const Input* embeddings = nullptr;  // what the first block read
  Rows per_layer;                     // each token's row of the per-layer table
  // These two are set only if a feed has LoRA adapters.
  Deltas* deltas = nullptr;
  std::span<const Mix> mixes;      // of each row
  ExpertCache* experts = nullptr;  // set only if some stay in the file
  std::array<Taps, 2> taps;        // the caller's and a trained drafter's

  const FeedRows& feed_of(std::size_t row) const {
    return *std::prev(std::ranges::upper_bound(feeds, row, {}, &FeedRows::first_row));
  }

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
