// Causal attention over the KV cache.
//
// A query's positions are cut into segments of 256, counted from position 0. Each segment gives a
// partial softmax. The partials are merged in order, then the head's sink if it has one, and the
// sum is divided last. So the bits are the same however the segments are shared among threads.
//
// Q4_0 keys and values are stored rotated. Queries take their keys' rotation, which leaves the
// scores as they were, and a result is rotated back after its division.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include "model/blueprint.h"
#include "runners/cpu/pass.h"
#include "runners/cpu/plan.h"

namespace lockstep::cpu {

/// What cached and uncached attention share: the shape of the heads, and how a softmax ends.
struct Heads {
  Heads(Plan& plan, const model::Attention& attention);
  /// One key for all the heads, which holds the value and has the options' type for keys.
  Heads(Plan& plan, const model::LatentAttention& attention);

  /// Turns the merged partial of one query of head number `head` into its result.
  void finish(const kernels::Kernels& kernels, std::size_t head, float* partial, float* out) const {
    if (sinks.values != nullptr) kernels.merge_sink(sinks.values[head], layout.value_size, partial);
    kernels.finish_partial(partial, layout.value_size, out);
  }

  kernels::HeadLayout layout;
  std::size_t kv_heads;
  std::size_t sharing;  // query heads to a key and value head
  std::size_t partial_floats;
  const Vector& sinks;
};

/// Adds to the scores of attention, before the softmax.
class ScoreBias {
 public:
  /// Writes a bias for each position of a segment, whose first is `distance` before the query.
  /// `row` is the token's whole row of queries.
  virtual void fill(const kernels::Kernels& kernels, const float* row, std::size_t head,
                    int distance, float* biases) const = 0;

 protected:
  ~ScoreBias() = default;
};

/// One attention block's share of the KV pages, and the work of attending to it.
class CachedHeads {
 public:
  CachedHeads(Plan& plan, const model::Blueprint& model, const model::Attention& attention,
              const Heads& heads);
  /// Without a window, and with keys and values that no other block reads.
  CachedHeads(Plan& plan, const Heads& heads);

  std::size_t scratch_bytes(std::size_t rows) const;

  /// `bias` must outlive this.
  void add_to_scores(const ScoreBias& bias) { bias_ = &bias; }

  /// Calls `visit(feed, index, kv_head)` for each row and key head, on all threads. It may store().
  /// A task is one head's rows in one page, because neighbouring keys share cache lines.
  template <class Visit>
  void for_each_key(const Pass& pass, const Visit& visit) const {
    constexpr std::size_t page = kernels::kPagePositions;
    const auto first_slot = [](const FeedRows& feed) { return feed.sequence->length() % page; };
    std::size_t pages = 0;  // the most that a feed reaches into
    for (const FeedRows& feed : pass.feeds) {
      pages = std::max(pages, kernels::divide_up(first_slot(feed) + feed.count(), page));
    }
    const std::size_t per_head = pass.feeds.size() * pages;
    pass.pool.for_each(heads_.kv_heads * per_head, [&](std::size_t task, int) {
      const FeedRows& feed = pass.feeds[task % per_head / pages];
      const std::size_t first = first_slot(feed);
      const std::size_t start = task % pages * page;
      const std::size_t end = std::min(start + page, first + feed.count());
      for (std::size_t slot = std::max(start, first); slot < end; ++slot) {
        visit(feed, slot - first, task / per_head);
      }
    });
  }

  /// Stores one key and value head of the feed's row `index`. It may overwrite both.
  void store(const Pass& pass, const FeedRows& feed, std::size_t index, std::size_t kv_head,
             float* key, float* value) const;

  /// Writes each head's weighted sum of the stored values. The queries are already scaled. They
  /// may be overwritten, and `results` may be the same rows. If `quantised` is given, it is the
  /// unfilled input of `results`, and each task quantises the heads that it has finished, which
  /// must be whole blocks.
  void attend(const Pass& pass, Rows queries, Rows results, const Input* quantised = nullptr) const;

 private:
  /// Queries of one feed that go through the cache together. They are numbered along the feed's
  /// rows and, within a row, along the heads that share a key and value head.
  struct Batch {
    const FeedRows* feed;
    std::size_t first;
    std::size_t count;
    std::size_t first_segment;
    std::size_t end_segment;
  };

  /// What the tasks of one call of attend() share.
  struct Work {
    const Pass& pass;
    Rows queries;
    Rows results;
    const Input* quantised;
    std::span<const Batch> batches;
    std::byte* value_rooms;  // one Segment::value_room for each thread
  };

  std::size_t value_room_bytes() const;
  std::size_t max_batches(std::size_t rows) const;
  std::span<const Batch> make_batches(const Pass& pass, std::size_t rows) const;
  std::span<const Batch> cut_batches(const Pass& pass, std::size_t size,
                                     std::span<Batch> batches) const;
  void attend_by_batch(const Work& work) const;
  bool attend_by_segment(const Work& work) const;
  void attend_segment(const Work& work, int thread, const Batch& batch, std::size_t kv_head,
                      std::size_t segment, bool merge, float* partials) const;
  void finish(const Work& work, const Batch& batch, std::size_t kv_head, float* partials) const;
  /// The row, and the number of the head, of a batch's query `i`.
  std::pair<std::size_t, std::size_t> locate(const Batch& batch, std::size_t kv_head,
                                             std::size_t i) const;
  /// The start and the end of the positions that a query sees. Its window bounds only their start.
  int seen_begin(const FeedRows& feed, int position) const;
  int seen_end(const FeedRows& feed, int position) const;
  std::byte* head_page(const FeedRows& feed, std::size_t page, std::size_t kv_head) const;

  Heads heads_;
  std::size_t threads_;
  KvGroup window_;
  KvPlace place_;
  bool joins_pictures_ = false;
  // Only a trained drafter's attention has these.
  int skipped_rows_ = 0;
  bool sees_whole_feed_ = false;
  bool reads_target_ = false;  // so its own position is not in the cache
  const ScoreBias* bias_ = nullptr;
};

}  // namespace lockstep::cpu
