#include "runners/cpu/blocks/cached_heads.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::cpu {
namespace {

using kernels::kPagePositions;
using kernels::kSegmentPages;
using kernels::kSegmentPositions;

// A segment comes from memory once for this many queries, and from the core's cache after that.
constexpr std::size_t kBatchQueries = 64;

// Room for the partials of a step that is split by segment.
constexpr std::size_t kSplitPartials = 4096;

kernels::HeadLayout checked_head_layout(const NativeOptions& options, std::size_t head_size) {
  if (head_size > kernels::kMaxHeadSize) {
    fail(ErrorKind::unsupported, "the head size is {}; the limit is {}", head_size,
         kernels::kMaxHeadSize);
  }
  for (const formats::TensorType type : {options.key_type, options.value_type}) {
    const formats::TypeInfo& info = formats::type_info(type);
    if (type != formats::TensorType::f16 && type != formats::TensorType::q8_0) {
      fail(ErrorKind::unsupported, "the KV cache type is {}; expected F16 or Q8_0", info.name);
    }
    if (head_size % info.block_values != 0) {
      fail(ErrorKind::unsupported,
           "a {} KV cache needs a head size that is a multiple of {}, and this model's is {}",
           info.name, info.block_values, head_size);
    }
  }
  return {options.key_type, options.value_type, head_size, head_size};
}

}  // namespace

CachedHeads::CachedHeads(Plan& plan, const model::Attention& attention)
    : layout_(checked_head_layout(plan.options, attention.head_size)),
      kv_heads_(attention.kv_heads),
      sharing_(attention.heads / attention.kv_heads),
      partial_floats_(kernels::partial_floats(attention.head_size)),
      max_partials_(std::max(kSplitPartials, plan.threads * kBatchQueries)),
      // A window that the context cannot outgrow hides nothing, and its state can be cut anywhere.
      window_{.window = attention.window < plan.options.context_length ? attention.window : 0} {
  std::vector<KvGroup>& groups = plan.state.kv_groups;
  while (group_ < groups.size() && groups[group_].window != window_.window) ++group_;
  if (group_ == groups.size()) groups.push_back(window_);
  offset_ = groups[group_].page_bytes;
  groups[group_].page_bytes += kv_heads_ * (layout_.key_bytes + layout_.value_bytes);
  plan.depends_on(layout_.key_type, layout_.value_type, layout_.key_size, window_.window);
}

std::size_t CachedHeads::max_batches(std::size_t rows) const {
  return rows * kernels::divide_up(sharing_, kBatchQueries);
}

std::size_t CachedHeads::scratch_bytes(std::size_t rows) const {
  return Scratch::bytes<Batch>(max_batches(rows)) +
         Scratch::bytes<float>(max_partials_ * partial_floats_);
}

std::byte* CachedHeads::head_page(const FeedRows& feed, std::size_t page,
                                  std::size_t kv_head) const {
  std::byte* data = feed.sequence->kv(group_).page(page);
  return data != nullptr ? data + offset_ + kv_head * (layout_.key_bytes + layout_.value_bytes)
                         : nullptr;
}

void CachedHeads::store(const Step& step, const FeedRows& feed, std::size_t index,
                        std::size_t kv_head, const float* key, const float* value) const {
  const std::size_t position = feed.sequence->length() + index;
  step.kernels.store_key_value(layout_, key, value, position % kPagePositions,
                               head_page(feed, position / kPagePositions, kv_head));
}

void CachedHeads::attend(const Step& step, Rows queries) const {
  const std::span<const Batch> batches = make_batches(step, queries.count);
  const std::size_t threads = step.pool.size();
  const bool too_few_tasks = threads > 1 && batches.size() * kv_heads_ < 4 * threads;
  if (too_few_tasks && attend_by_segment(step, queries, batches)) return;
  attend_by_batch(step, queries, batches);
}

std::span<const CachedHeads::Batch> CachedHeads::make_batches(const Step& step,
                                                              std::size_t rows) const {
  const std::span<Batch> batches = step.scratch.take<Batch>(max_batches(rows));
  std::size_t used = 0;
  for (const FeedRows& feed : step.feeds) {
    const std::size_t queries = feed.count() * sharing_;
    for (std::size_t first = 0; first < queries; first += kBatchQueries) {
      const std::size_t count = std::min(kBatchQueries, queries - first);
      const int* positions = &step.positions[feed.first_row];
      batches[used++] = {
          .feed = &feed,
          .first = first,
          .count = count,
          .first_segment = window_.first_seen(positions[first / sharing_]) / kSegmentPositions,
          .end_segment = positions[(first + count - 1) / sharing_] / kSegmentPositions + 1};
    }
  }
  return batches.first(used);
}

void CachedHeads::attend_by_batch(const Step& step, Rows queries,
                                  std::span<const Batch> batches) const {
  const std::size_t floats = kBatchQueries * partial_floats_;
  float* all_partials = step.scratch.take<float>(step.pool.size() * floats).data();
  step.pool.for_each(kv_heads_ * batches.size(), [&](std::size_t task, int thread) {
    const Batch& batch = batches[task % batches.size()];
    const std::size_t kv_head = task / batches.size();
    float* partials = all_partials + thread * floats;
    for (std::size_t segment = batch.first_segment; segment < batch.end_segment; ++segment) {
      attend_segment(step, queries, batch, kv_head, segment, segment > batch.first_segment,
                     partials);
    }
    finish(step, queries, batch, kv_head, partials);
  });
}

// Makes a task of each segment, and merges them afterwards in the same order as above. Returns
// false if there is nothing to split or no room to.
bool CachedHeads::attend_by_segment(const Step& step, Rows queries,
                                    std::span<const Batch> batches) const {
  std::size_t segments = 0;
  std::size_t count = 0;
  for (const Batch& batch : batches) {
    segments = std::max(segments, batch.end_segment - batch.first_segment);
    count = std::max(count, batch.count);
  }
  const std::size_t jobs = kv_heads_ * batches.size();
  if (segments == 1 || jobs * segments * count > max_partials_) return false;

  const std::size_t floats = count * partial_floats_;
  float* all_partials = step.scratch.take<float>(jobs * segments * floats).data();
  step.pool.for_each(jobs * segments, [&](std::size_t task, int) {
    const std::size_t job = task / segments;
    const Batch& batch = batches[job % batches.size()];
    const std::size_t segment = batch.first_segment + task % segments;
    if (segment >= batch.end_segment) return;
    attend_segment(step, queries, batch, job / batches.size(), segment, false,
                   all_partials + task * floats);
  });
  step.pool.for_each(jobs, [&](std::size_t job, int) {
    const Batch& batch = batches[job % batches.size()];
    float* partials = all_partials + job * segments * floats;
    for (std::size_t next = 1; next < batch.end_segment - batch.first_segment; ++next) {
      for (std::size_t at = 0; at < batch.count * partial_floats_; at += partial_floats_) {
        step.kernels.merge_partial(partials + next * floats + at, layout_.key_size, partials + at);
      }
    }
    finish(step, queries, batch, job / batches.size(), partials);
  });
  return true;
}

float* CachedHeads::query(Rows queries, const Batch& batch, std::size_t kv_head,
                          std::size_t i) const {
  const std::size_t index = batch.first + i;
  return queries[batch.feed->first_row + index / sharing_] +
         (kv_head * sharing_ + index % sharing_) * layout_.key_size;
}

void CachedHeads::attend_segment(const Step& step, Rows queries, const Batch& batch,
                                 std::size_t kv_head, std::size_t segment, bool merge,
                                 float* partials) const {
  const float* heads[kBatchQueries];
  kernels::Visible visible[kBatchQueries];
  const auto within = [start = static_cast<int>(segment * kSegmentPositions)](int position) {
    return std::clamp<int>(position - start, 0, kSegmentPositions);
  };
  for (std::size_t i = 0; i < batch.count; ++i) {
    const int position = step.positions[batch.feed->first_row + (batch.first + i) / sharing_];
    heads[i] = query(queries, batch, kv_head, i);
    visible[i] = {within(window_.first_seen(position)), within(position + 1)};
  }
  kernels::Segment work{
      .layout = &layout_, .query_count = batch.count, .queries = heads, .visible = visible};
  // After a head's last segment, this thread most likely goes on to the next head's first.
  const bool last = segment + 1 == batch.end_segment && kv_head + 1 < kv_heads_;
  const std::size_t next_segment = last ? batch.first_segment : segment + 1;
  for (std::size_t page = 0; page < kSegmentPages; ++page) {
    work.pages[page] = head_page(*batch.feed, segment * kSegmentPages + page, kv_head);
    work.pages[kSegmentPages + page] =
        head_page(*batch.feed, next_segment * kSegmentPages + page, last ? kv_head + 1 : kv_head);
  }
  step.kernels.attend(work, merge, partials);
}

void CachedHeads::finish(const Step& step, Rows queries, const Batch& batch, std::size_t kv_head,
                         const float* partials) const {
  for (std::size_t i = 0; i < batch.count; ++i) {
    step.kernels.finish_partial(partials + i * partial_floats_, layout_.key_size,
                                query(queries, batch, kv_head, i));
  }
}

}  // namespace lockstep::cpu
