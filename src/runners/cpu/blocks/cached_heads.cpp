#include "runners/cpu/blocks/cached_heads.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/hadamard.h"
#include "runners/cpu/media_rows.h"
#include "runners/cpu/product.h"

namespace lockstep::cpu {
namespace {

using kernels::kPagePositions;
using kernels::kSegmentPages;
using kernels::kSegmentPositions;

// A segment comes from memory once for this many queries, and from the core's cache after that.
constexpr std::size_t kBatchQueries = 64;

// Merging this many queries' partials is one task.
constexpr std::size_t kMergedQueries = 2;

// Room for the partials of a step that is split by segment.
constexpr std::size_t kSplitPartials = 4096;

bool is_rotated(formats::TensorType type) { return type == formats::TensorType::q4_0; }

// For a key or a query. A value that is the start of its key is rotated apart from the rest.
void rotate_as_key(const kernels::HeadLayout& layout, float* head) {
  const std::size_t apart = layout.values_in_keys ? layout.value_size : 0;
  kernels::hadamard(head, apart);
  kernels::hadamard(head + apart, layout.key_size - apart);
}

void check_cached_size(formats::TensorType type, std::size_t size) {
  if (size > kernels::kMaxHeadSize) {
    fail(ErrorKind::unsupported, "the head size is {}; the limit is {}", size,
         kernels::kMaxHeadSize);
  }
  const formats::TypeInfo& info = formats::type_info(type);
  if (type != formats::TensorType::f16 && type != formats::TensorType::q8_0 && !is_rotated(type)) {
    fail(ErrorKind::unsupported, "the KV cache type is {}; expected F16, Q8_0 or Q4_0", info.name);
  }
  if (size % info.block_values != 0) {
    fail(ErrorKind::unsupported,
         "a {} KV cache needs a head size that is a multiple of {}, and this model's is {}",
         info.name, info.block_values, size);
  }
}

// An encoder caches nothing, so the options' KV types do not apply to it.
kernels::HeadLayout checked_layout(const Plan& plan, const model::Attention& attention) {
  const auto keys = plan.is_encoder ? formats::TensorType::f16 : plan.options.key_type;
  const auto values = plan.is_encoder ? formats::TensorType::f16 : plan.options.value_type;
  check_cached_size(keys, attention.head_size);
  check_cached_size(values, attention.value_size);
  return {keys, values, static_cast<std::size_t>(attention.head_size),
          static_cast<std::size_t>(attention.value_size)};
}

kernels::HeadLayout checked_layout(const Plan& plan, const model::LatentAttention& attention) {
  const int key_size = attention.latent_size + attention.rotated_size;
  check_cached_size(plan.options.key_type, key_size);
  return kernels::HeadLayout::with_values_in_keys(plan.options.key_type, key_size,
                                                  attention.latent_size);
}

std::size_t max_partials(std::size_t threads) {
  return std::max(kSplitPartials, threads * kBatchQueries);
}

KvPlace add_to_pages(Plan& plan, int window, std::size_t bytes) {
  std::vector<KvGroup>& groups = plan.state.kv_groups;
  const bool is_drafters = plan.target != nullptr;
  const auto suits = [&](const KvGroup& one) {
    return one.window == window && one.is_drafters == is_drafters;
  };
  const std::size_t group = std::ranges::find_if(groups, suits) - groups.begin();
  if (group == groups.size()) groups.push_back({.window = window, .is_drafters = is_drafters});
  return {group, std::exchange(groups[group].page_bytes, groups[group].page_bytes + bytes)};
}

KvPlace source_place(const Plan& plan, const model::Blueprint& model, const model::Attention& own) {
  const auto* source = own.kv_source < std::ssize(model.blocks)
                           ? std::get_if<model::Attention>(&model.blocks[own.kv_source].body)
                           : nullptr;
  const auto place = plan.kv_places.find(source);
  if (place == plan.kv_places.end() || source->kv_heads != own.kv_heads ||
      source->head_size != own.head_size || source->value_size != own.value_size ||
      source->window != own.window) {
    fail(ErrorKind::invalid_file,
         "a block reads the keys and values of block {}, which is not earlier attention of the "
         "same sizes and window",
         own.kv_source);
  }
  return place->second;
}

}  // namespace

Heads::Heads(Plan& plan, const model::Attention& attention)
    : layout(checked_layout(plan, attention)),
      kv_heads(attention.kv_heads),
      sharing(attention.heads / attention.kv_heads),
      partial_floats(kernels::partial_floats(layout.value_size)),
      sinks(plan.weights.add(attention.sinks)) {
  plan.depends_on_if(static_cast<bool>(attention.sinks), "sinks");
  plan.depends_on_if(layout.value_size != layout.key_size, "value_size", layout.value_size);
}

Heads::Heads(Plan& plan, const model::LatentAttention& attention)
    : layout(checked_layout(plan, attention)),
      kv_heads(1),
      sharing(attention.heads),
      partial_floats(kernels::partial_floats(layout.value_size)),
      sinks(plan.weights.add(formats::Tensor())) {}

CachedHeads::CachedHeads(Plan& plan, const Heads& heads)
    : heads_(heads),
      threads_(plan.threads),
      place_(add_to_pages(plan, 0, heads.kv_heads * heads.layout.page_bytes())) {
  plan.depends_on(heads.layout.key_type, heads.layout.value_type, heads.layout.key_size);
}

CachedHeads::CachedHeads(Plan& plan, const model::Blueprint& model,
                         const model::Attention& attention, const Heads& heads)
    : heads_(heads),
      threads_(plan.threads),
      // A window that the context cannot outgrow hides nothing, and its state can be cut anywhere.
      window_{.window = attention.window < plan.options.context_length ? attention.window : 0},
      place_(attention.kv_source >= 0
                 ? source_place(plan, plan.target != nullptr ? *plan.target : model, attention)
                 : add_to_pages(plan, window_.window, heads.kv_heads * heads.layout.page_bytes())),
      joins_pictures_(attention.joins_pictures),
      skipped_rows_(plan.skips_first_row ? 1 : 0),
      sees_whole_feed_(!attention.causal),
      reads_target_(plan.target != nullptr && attention.kv_source >= 0) {
  plan.kv_places[&attention] = place_;
  plan.depends_on(heads.layout.key_type, heads.layout.value_type, heads.layout.key_size,
                  window_.window);
  plan.depends_on_if(attention.kv_source >= 0, "kv_source", attention.kv_source);
}

std::size_t CachedHeads::value_room_bytes() const {
  return heads_.layout.values_in_keys ? kSegmentPages * heads_.layout.value_bytes : 0;
}

// Batches are halved only while there are fewer than the threads.
std::size_t CachedHeads::max_batches(std::size_t rows) const {
  return std::max(rows * kernels::divide_up(heads_.sharing, kBatchQueries), 2 * threads_);
}

std::size_t CachedHeads::scratch_bytes(std::size_t rows) const {
  return Scratch::bytes<Batch>(max_batches(rows)) +
         Scratch::bytes<std::byte>(threads_ * value_room_bytes()) +
         Scratch::bytes<float>(max_partials(threads_) * heads_.partial_floats);
}

int CachedHeads::seen_begin(const FeedRows& feed, int position) const {
  const int first_held = feed.sequence->kv(place_.group).first_held();
  return std::max(window_.first_seen(position), std::min(first_held + skipped_rows_, position));
}

int CachedHeads::seen_end(const FeedRows& feed, int position) const {
  if (reads_target_) return position;
  if (sees_whole_feed_) return feed.sequence->length() + static_cast<int>(feed.feed->size());
  return joins_pictures_ ? joined_end(feed, position) : position + 1;
}

std::byte* CachedHeads::head_page(const FeedRows& feed, std::size_t page,
                                  std::size_t kv_head) const {
  std::byte* data = feed.sequence->kv(place_.group).page(page);
  return data != nullptr ? data + place_.offset + kv_head * heads_.layout.page_bytes() : nullptr;
}

void CachedHeads::store(const Pass& pass, const FeedRows& feed, std::size_t index,
                        std::size_t kv_head, float* key, float* value) const {
  const std::size_t position = feed.sequence->length() + index;
  const kernels::HeadLayout& layout = heads_.layout;
  if (is_rotated(layout.key_type)) rotate_as_key(layout, key);
  if (is_rotated(layout.value_type) && !layout.values_in_keys) {
    kernels::hadamard(value, layout.value_size);
  }
  pass.kernels.store_key_value(layout, key, value, position % kPagePositions,
                               head_page(feed, position / kPagePositions, kv_head));
}

void CachedHeads::attend(const Pass& pass, Rows queries, Rows results,
                         const Input* quantised) const {
  if (is_rotated(heads_.layout.key_type)) {
    pass.for_each_row(queries.count, [&](std::size_t row) {
      for (std::size_t head = 0; head < heads_.kv_heads * heads_.sharing; ++head) {
        rotate_as_key(heads_.layout, queries[row] + head * heads_.layout.key_size);
      }
    });
  }
  const std::size_t threads = pass.pool.size();
  const Work work{pass,
                  queries,
                  results,
                  quantised,
                  make_batches(pass, queries.count),
                  pass.scratch.take<std::byte>(threads * value_room_bytes()).data()};
  const bool too_few_tasks = threads > 1 && work.batches.size() * heads_.kv_heads < 4 * threads;
  if (too_few_tasks && attend_by_segment(work)) return;
  attend_by_batch(work);
}

// Each batch reads the cache for itself, so they are made smaller only if threads would otherwise
// have no segment to work on.
std::span<const CachedHeads::Batch> CachedHeads::make_batches(const Pass& pass,
                                                              std::size_t rows) const {
  const std::span<Batch> room = pass.scratch.take<Batch>(max_batches(rows));
  for (std::size_t size = kBatchQueries;; size /= 2) {
    const std::span<const Batch> batches = cut_batches(pass, size, room);
    std::size_t segments = 0;
    for (const Batch& batch : batches) segments += batch.end_segment - batch.first_segment;
    if (size == 1 || segments * heads_.kv_heads >= threads_) return batches;
  }
}

std::span<const CachedHeads::Batch> CachedHeads::cut_batches(const Pass& pass, std::size_t size,
                                                             std::span<Batch> batches) const {
  std::size_t used = 0;
  for (const FeedRows& feed : pass.feeds) {
    const std::size_t queries = feed.count() * heads_.sharing;
    for (std::size_t first = 0; first < queries; first += size) {
      const std::size_t count = std::min(size, queries - first);
      const int* positions = &pass.positions[feed.first_row];
      const int end = seen_end(feed, positions[(first + count - 1) / heads_.sharing]);
      batches[used++] = {
          .feed = &feed,
          .first = first,
          .count = count,
          .first_segment = seen_begin(feed, positions[first / heads_.sharing]) / kSegmentPositions,
          .end_segment = (end - 1) / kSegmentPositions + 1};
    }
  }
  return batches.first(used);
}

void CachedHeads::attend_by_batch(const Work& work) const {
  const Pass& pass = work.pass;
  const std::span<const Batch> batches = work.batches;
  const std::size_t floats = kBatchQueries * heads_.partial_floats;
  float* all_partials = pass.scratch.take<float>(pass.pool.size() * floats).data();
  pass.pool.for_each(heads_.kv_heads * batches.size(), [&](std::size_t task, int thread) {
    const Batch& batch = batches[task % batches.size()];
    const std::size_t kv_head = task / batches.size();
    float* partials = all_partials + thread * floats;
    for (std::size_t segment = batch.first_segment; segment < batch.end_segment; ++segment) {
      attend_segment(work, thread, batch, kv_head, segment, segment > batch.first_segment,
                     partials);
    }
    finish(work, batch, kv_head, partials);
  });
}

// Makes a task of each segment, and merges them afterwards in the same order as above. Returns
// false if there is nothing to split or no room to.
//
// A job is one batch with one key head. Its first slot holds the partials merged so far, and its
// other slots take the next segments, in as many rounds as that needs.
bool CachedHeads::attend_by_segment(const Work& work) const {
  const Pass& pass = work.pass;
  const std::span<const Batch> batches = work.batches;
  std::size_t segments = 0;
  std::size_t count = 0;
  for (const Batch& batch : batches) {
    segments = std::max(segments, batch.end_segment - batch.first_segment);
    count = std::max(count, batch.count);
  }
  const std::size_t jobs = heads_.kv_heads * batches.size();
  const std::size_t slots = std::min(segments, max_partials(threads_) / (jobs * count));
  if (slots < 2) return false;

  const std::size_t floats = count * heads_.partial_floats;
  float* all_partials = pass.scratch.take<float>(jobs * slots * floats).data();
  // In a round, slot i is for the batch's segment number `base + i`.
  for (std::size_t base = 0; base + 1 < segments; base += slots - 1) {
    const std::size_t first_slot = base == 0 ? 0 : 1;
    const std::size_t end_slot = std::min(slots, segments - base);
    const std::size_t tasks = end_slot - first_slot;
    pass.pool.for_each(jobs * tasks, [&](std::size_t task, int thread) {
      const std::size_t job = task / tasks;
      const std::size_t slot = first_slot + task % tasks;
      const Batch& batch = batches[job % batches.size()];
      const std::size_t segment = batch.first_segment + base + slot;
      if (segment >= batch.end_segment) return;
      attend_segment(work, thread, batch, job / batches.size(), segment, false,
                     all_partials + (job * slots + slot) * floats);
    });
    const std::size_t parts = kernels::divide_up(count, kMergedQueries);
    pass.pool.for_each(jobs * parts, [&](std::size_t task, int) {
      const std::size_t job = task / parts;
      const std::size_t skipped = task % parts * kMergedQueries;
      Batch batch = batches[job % batches.size()];
      if (skipped >= batch.count) return;
      batch.first += skipped;
      batch.count = std::min(kMergedQueries, batch.count - skipped);
      float* partials = all_partials + job * slots * floats + skipped * heads_.partial_floats;
      for (std::size_t slot = 1;
           slot < end_slot && batch.first_segment + base + slot < batch.end_segment; ++slot) {
        for (std::size_t at = 0; at < batch.count * heads_.partial_floats;
             at += heads_.partial_floats) {
          pass.kernels.merge_partial(partials + slot * floats + at, heads_.layout.value_size,
                                     partials + at);
        }
      }
      if (base + end_slot == segments) finish(work, batch, job / batches.size(), partials);
    });
  }
  return true;
}

std::pair<std::size_t, std::size_t> CachedHeads::locate(const Batch& batch, std::size_t kv_head,
                                                        std::size_t i) const {
  const std::size_t index = batch.first + i;
  return {batch.feed->first_row + index / heads_.sharing,
          kv_head * heads_.sharing + index % heads_.sharing};
}

void CachedHeads::attend_segment(const Work& work, int thread, const Batch& batch,
                                 std::size_t kv_head, std::size_t segment, bool merge,
                                 float* partials) const {
  const float* heads[kBatchQueries];
  kernels::Visible visible[kBatchQueries];
  const auto within = [start = static_cast<int>(segment * kSegmentPositions)](int position) {
    return std::clamp<int>(position - start, 0, kSegmentPositions);
  };
  for (std::size_t i = 0; i < batch.count; ++i) {
    const auto [row, head] = locate(batch, kv_head, i);
    const int position = work.pass.positions[row];
    heads[i] = work.queries[row] + head * heads_.layout.key_size;
    visible[i] = {within(seen_begin(*batch.feed, position)),
                  within(seen_end(*batch.feed, position))};
  }
  kernels::Segment part{.layout = &heads_.layout,
                        .query_count = batch.count,
                        .queries = heads,
                        .visible = visible,
                        .value_room = work.value_rooms + thread * value_room_bytes()};
  // After a head's last segment, this thread most likely goes on to the next head's first.
  const bool last = segment + 1 == batch.end_segment && kv_head + 1 < heads_.kv_heads;
  const std::size_t next_segment = last ? batch.first_segment : segment + 1;
  for (std::size_t page = 0; page < kSegmentPages; ++page) {
    part.pages[page] = head_page(*batch.feed, segment * kSegmentPages + page, kv_head);
    part.pages[kSegmentPages + page] =
        head_page(*batch.feed, next_segment * kSegmentPages + page, last ? kv_head + 1 : kv_head);
  }
  if (bias_ == nullptr) return work.pass.kernels.attend(part, merge, partials);
  float biases[kBatchQueries][kSegmentPositions];
  const float* bias_rows[kBatchQueries];
  for (std::size_t i = 0; i < batch.count; ++i) {
    const auto [row, head] = locate(batch, kv_head, i);
    const int distance = work.pass.positions[row] - static_cast<int>(segment * kSegmentPositions);
    bias_->fill(work.pass.kernels, work.queries[row], head, distance, biases[i]);
    bias_rows[i] = biases[i];
  }
  part.biases = bias_rows;
  work.pass.kernels.attend(part, merge, partials);
}

void CachedHeads::finish(const Work& work, const Batch& batch, std::size_t kv_head,
                         float* partials) const {
  for (std::size_t i = 0; i < batch.count; ++i) {
    const auto [row, head] = locate(batch, kv_head, i);
    const std::size_t size = heads_.layout.value_size;
    float* result = work.results[row] + head * size;
    heads_.finish(work.pass.kernels, head, partials + i * heads_.partial_floats, result);
    if (is_rotated(heads_.layout.value_type)) kernels::undo_hadamard(result, size);
    if (work.quantised != nullptr) work.quantised->quantise(row, head * size, size);
  }
}

}  // namespace lockstep::cpu
