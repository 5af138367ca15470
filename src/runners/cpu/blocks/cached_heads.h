#pragma once

#include "model/blueprint.h"
#include "runners/cpu/plan.h"
#include "runners/cpu/step.h"

namespace lockstep::cpu {

/// One attention layer's share of the KV pages, and the work of attending to it.
class CachedHeads {
 public:
  CachedHeads(Plan& plan, const model::Attention& attention);

  std::size_t scratch_bytes(std::size_t rows) const;

  /// Stores one key and value head of the feed's row `index`.
  void store(const Step& step, const FeedRows& feed, std::size_t index, std::size_t kv_head,
             const float* key, const float* value) const;

  /// Replaces each head of `queries`, already scaled, by its weighted sum of the stored values.
  void attend(const Step& step, Rows queries) const;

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

  std::size_t max_batches(std::size_t rows) const;
  std::span<const Batch> make_batches(const Step& step, std::size_t rows) const;
  void attend_by_batch(const Step& step, Rows queries, std::span<const Batch> batches) const;
  bool attend_by_segment(const Step& step, Rows queries, std::span<const Batch> batches) const;
  void attend_segment(const Step& step, Rows queries, const Batch& batch, std::size_t kv_head,
                      std::size_t segment, bool merge, float* partials) const;
  void finish(const Step& step, Rows queries, const Batch& batch, std::size_t kv_head,
              const float* partials) const;
  float* query(Rows queries, const Batch& batch, std::size_t kv_head, std::size_t i) const;
  std::byte* head_page(const FeedRows& feed, std::size_t page, std::size_t kv_head) const;

  kernels::HeadLayout layout_;
  std::size_t kv_heads_;
  std::size_t sharing_;  // query heads to a key and value head
  std::size_t partial_floats_;
  std::size_t max_partials_;
  std::size_t group_ = 0;  // in StateLayout::kv_groups
  KvGroup window_;
  std::size_t offset_ = 0;  // of the first head in a page
};

}  // namespace lockstep::cpu
