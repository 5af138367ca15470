#include "runners/cpu/blocks/attention.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "kernels/elementary.h"

namespace lockstep::cpu {
namespace {

constexpr std::size_t kUncachedQueries = 32;  // in one call of the kernel

// One head is a few cache lines in each row, which the processor does not foresee, so a task asks
// for the next one's while it computes. GCC drops a call to a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_head(const float* row, std::size_t head,
                                                 std::size_t size) {
  for (std::size_t at = 0; at < size; at += kernels::kCacheLine / sizeof(float)) {
    __builtin_prefetch(row + head * size + at, 0, 2);
  }
}

}  // namespace

AttentionBody::AttentionBody(Plan& plan, const model::Blueprint& model,
                             const model::Attention& attention)
    : scale_(attention.scale),
      scale_growth_(attention.scale_growth),
      scale_period_(attention.scale_period),
      rope_(attention.rope),
      adjacent_(rope_ >= 0 && model.ropes[rope_].pairing == model::RopePairing::adjacent),
      causal_(attention.causal),
      window_(attention.window),
      query_(plan.weights.add(attention.query)),
      key_(plan.weights.add(attention.key)),
      value_(plan.weights.add(attention.value)),
      gate_(plan.weights.add_to_slot(attention.gate)),
      output_(plan.weights.add(attention.output)),
      query_norm_(plan.weights.add_to_slot(attention.query_norm)),
      key_norm_(plan.weights.add_to_slot(attention.key_norm)),
      value_norm_(plan.weights.add(attention.value_norm)),
      position_bias_(plan.weights.add(attention.position_bias)),
      bias_reach_(static_cast<int>(attention.position_bias.rows() / 2)),
      heads_(plan, attention),
      threads_(plan.threads) {
  if (!plan.is_encoder) {
    if (attention.position_bias) {
      fail(ErrorKind::unsupported, "only an encoder can have a table of position biases");
    }
    cache_.emplace(plan, model, attention, heads_);
  } else if (attention.kv_source >= 0) {
    fail(ErrorKind::unsupported, "the blocks of an encoder cannot share keys and values");
  } else {
    const std::size_t pages =
        kernels::divide_up(plan.options.context_length, kernels::kPagePositions);
    thread_bytes_ = partials_bytes() + pages * heads_.layout.page_bytes();
  }
  plan.depends_on(scale_, rope_);
  plan.depends_on_if(static_cast<bool>(value_norm_), "value_norm");
  plan.depends_on_if(scale_growth_ != 0, "scale_growth", scale_growth_, scale_period_);
}

std::size_t AttentionBody::partials_bytes() const {
  return Scratch::bytes<float>(kUncachedQueries * heads_.partial_floats);
}

std::size_t AttentionBody::scratch_bytes(std::size_t rows) const {
  return Input::bytes(rows, output_.columns) +
         (cache_ ? head_rows_bytes(rows) + cache_->scratch_bytes(rows) : threads_ * thread_bytes_);
}

std::size_t AttentionBody::head_rows_bytes(std::size_t rows) const {
  return Rows::bytes(rows, query_.rows) + Rows::bytes(rows, key_.rows) +
         Rows::bytes(rows, value_.rows) + Rows::bytes(rows, gate_.rows) +
         (output_.columns != query_.rows ? Rows::bytes(rows, output_.columns) : 0);
}

HeadRows AttentionBody::take_head_rows(const Pass& pass, std::size_t rows) const {
  const auto take = [&](std::size_t width) { return pass.scratch.take_rows(rows, width); };
  const Rows queries = take(query_.rows);
  return {queries, take(key_.rows), take(value_.rows), take(gate_.rows),
          output_.columns != query_.rows ? take(output_.columns) : queries};
}

bool AttentionBody::has_widths_of(const AttentionBody& other) const {
  return query_.rows == other.query_.rows && key_.rows == other.key_.rows &&
         value_.rows == other.value_.rows && gate_.rows == other.gate_.rows &&
         output_.columns == other.output_.columns;
}

void AttentionBody::run(const Pass& pass, const Input& input, Target target) const {
  const HeadRows rows = take_head_rows(pass, input.rows().count);
  const bool attends = target.rows.count > 0;
  if (attends) {
    project_heads(pass, input, rows);
  } else {
    project(pass, input, {{key_, {rows.keys}}, {value_, {rows.values}}});
  }
  const kernels::HeadLayout& layout = heads_.layout;
  cache_->for_each_key(pass, [&](const FeedRows& feed, std::size_t i, std::size_t kv_head) {
    const std::size_t row = feed.first_row + i;
    if (key_.rows > 0) {
      float* key = rows.keys[row] + kv_head * layout.key_size;
      float* value = rows.values[row] + kv_head * layout.value_size;
      prepare_key_value(pass, row, key, value);
      cache_->store(pass, feed, i, kv_head, key, value);
    }
    for (std::size_t j = 0; attends && j < heads_.sharing; ++j) {
      prepare_query(pass, row,
                    rows.queries[row] + (kv_head * heads_.sharing + j) * layout.key_size);
    }
  });
  if (!attends) return;
  if (gate_.rows > 0 || layout.value_size % kernels::kBlockColumns != 0) {
    cache_->attend(pass, rows.queries, rows.results);
    project_results(pass, rows, target);
    return;
  }
  // Quantising each head as it is finished saves a barrier, or for a few rows a serial stage.
  const Input results(pass, rows.results, Input::Unfilled{});
  cache_->attend(pass, rows.queries, rows.results, &results);
  project(pass, results, {{output_, target}});
}

void AttentionBody::project_heads(const Pass& pass, const Input& input,
                                  const HeadRows& rows) const {
  project(pass, input,
          {{query_, {rows.queries}},
           {key_, {rows.keys}},
           {value_, {rows.values}},
           {gate_, {rows.gates}}});
}

void AttentionBody::project_results(const Pass& pass, const HeadRows& rows, Target target) const {
  const Input results(pass, rows.results, [&](std::size_t row) {
    if (gate_.rows == 0) return;
    float* gates = rows.gates[row];
    if (gate_.rows == rows.results.width) {
      pass.kernels.activate(kernels::Function::sigmoid, gates, rows.results[row], gate_.rows,
                            rows.results[row]);
      return;
    }
    const std::size_t size = heads_.layout.value_size;
    pass.kernels.activate(kernels::Function::sigmoid, gates, nullptr, gate_.rows, gates);
    for (std::size_t head = 0; head < gate_.rows; ++head) {
      pass.kernels.scale(gates[head], size, rows.results[row] + head * size);
    }
  });
  project(pass, results, {{output_, target}});
}

// A key is normalised and then rotated. A query is normalised, rotated and then scaled.
void AttentionBody::prepare_key_value(const Pass& pass, std::size_t row, float* key,
                                      float* value) const {
  if (key_norm_) key_norm_.apply(pass.kernels, key, key);
  if (value_norm_) value_norm_.apply(pass.kernels, value, value);
  apply_rope(pass, row, key);
}

void AttentionBody::prepare_query(const Pass& pass, std::size_t row, float* query) const {
  if (query_norm_) query_norm_.apply(pass.kernels, query, query);
  apply_rope(pass, row, query);
  float scale = scale_;
  if (scale_growth_ != 0) {
    const int periods = pass.positions[row] / scale_period_;
    scale *= static_cast<float>(1 + scale_growth_ * exact::log(1.0 + periods));
  }
  pass.kernels.scale(scale, heads_.layout.key_size, query);
}

void AttentionBody::apply_rope(const Pass& pass, std::size_t row, float* head) const {
  if (rope_ < 0) return;
  const Rows& cos_sin = pass.cos_sin[rope_];
  pass.kernels.rotate(head, cos_sin.width / 4, adjacent_, cos_sin[row]);
}

// A task is one key head of one text. It rounds that head's keys and values into its thread's own
// pages, which stay in the core's cache. The arithmetic is that of CachedHeads.
void AttentionBody::attend_uncached(const Pass& pass, const HeadRows& rows,
                                    bool outputs_only) const {
  const Scratch::Scope scope(pass.scratch);
  std::byte* all_memory = pass.scratch.take<std::byte>(threads_ * thread_bytes_).data();
  const kernels::HeadLayout& layout = heads_.layout;
  pass.pool.for_each(pass.feeds.size() * heads_.kv_heads, [&](std::size_t task, int thread) {
    const FeedRows& feed = pass.feeds[task / heads_.kv_heads];
    const std::size_t kv_head = task % heads_.kv_heads;
    const std::size_t tokens = feed.count();
    const std::size_t next_head = (kv_head + 1) % heads_.kv_heads;
    const std::size_t next_row = feed.first_row + (next_head == 0 ? tokens : 0);
    std::byte* memory = all_memory + thread * thread_bytes_;
    std::byte* pages = memory + partials_bytes();
    // The last page's other slots keep old bytes, which no query sees.
    for (std::size_t i = 0; i < tokens; ++i) {
      if (next_row + i < rows.keys.count) {
        prefetch_head(rows.keys[next_row + i], next_head, layout.key_size);
        prefetch_head(rows.values[next_row + i], next_head, layout.value_size);
        prefetch_head(rows.queries[next_row + i], next_head, heads_.sharing * layout.key_size);
      }
      const std::size_t row = feed.first_row + i;
      float* key = rows.keys[row] + kv_head * layout.key_size;
      float* value = rows.values[row] + kv_head * layout.value_size;
      prepare_key_value(pass, row, key, value);
      pass.kernels.store_key_value(layout, key, value, i % kernels::kPagePositions,
                                   pages + i / kernels::kPagePositions * layout.page_bytes());
    }
    const std::size_t begin = outputs_only ? feed.first_output : 0;
    const std::size_t end = outputs_only ? begin + feed.feed->outputs : tokens;
    for (std::size_t j = 0; j < heads_.sharing; ++j) {
      for (std::size_t first = begin; first < end; first += kUncachedQueries) {
        attend_text(pass, rows, feed, kv_head * heads_.sharing + j, first,
                    std::min(kUncachedQueries, end - first), memory);
      }
    }
  });
}

// Computes one head's results for `count` tokens of a text, from its token `first`.
void AttentionBody::attend_text(const Pass& pass, const HeadRows& rows, const FeedRows& feed,
                                std::size_t head, std::size_t first, std::size_t count,
                                std::byte* memory) const {
  constexpr int segment_size = kernels::kSegmentPositions;
  constexpr int page_size = kernels::kPagePositions;
  const kernels::HeadLayout& layout = heads_.layout;
  auto* partials = reinterpret_cast<float*>(memory);
  const std::byte* pages = memory + partials_bytes();
  const int tokens = static_cast<int>(feed.count());
  const int reach = window_ > 0 ? window_ : tokens;
  const auto seen_by = [&](std::size_t i) {
    const int position = static_cast<int>(first + i);
    return kernels::Visible{std::max(position - reach + 1, 0),
                            std::min(position + (causal_ ? 1 : reach), tokens)};
  };

  const float* queries[kUncachedQueries];
  for (std::size_t i = 0; i < count; ++i) {
    float* query = rows.queries[feed.first_row + first + i] + head * layout.key_size;
    prepare_query(pass, feed.first_row + first + i, query);
    queries[i] = query;
  }
  const int begin = seen_by(0).begin / segment_size * segment_size;
  for (int start = begin; start < seen_by(count - 1).end; start += segment_size) {
    kernels::Visible visible[kUncachedQueries];
    for (std::size_t i = 0; i < count; ++i) {
      const kernels::Visible seen = seen_by(i);
      visible[i] = {std::clamp(seen.begin - start, 0, segment_size),
                    std::clamp(seen.end - start, 0, segment_size)};
    }
    kernels::Segment segment{
        .layout = &layout, .query_count = count, .queries = queries, .visible = visible};
    for (int at = start; at < std::min(start + segment_size, tokens); at += page_size) {
      segment.pages[(at - start) / page_size] = pages + at / page_size * layout.page_bytes();
    }
    // Each query's biases are those of the query after it, moved by one position.
    float by_distance[kUncachedQueries + segment_size];
    const float* biases[kUncachedQueries];
    if (position_bias_.values != nullptr) {
      const std::size_t heads = heads_.kv_heads * heads_.sharing;
      int distance = start - static_cast<int>(first + count - 1);
      for (float& bias : by_distance) {
        const std::size_t row = bias_reach_ + std::clamp(distance++, -bias_reach_, bias_reach_);
        bias = position_bias_.values[row * heads + head];
      }
      for (std::size_t i = 0; i < count; ++i) biases[i] = by_distance + (count - 1 - i);
      segment.biases = biases;
    }
    pass.kernels.attend(segment, start > begin, partials);
  }
  for (std::size_t i = 0; i < count; ++i) {
    heads_.finish(pass.kernels, head, partials + i * heads_.partial_floats,
                  rows.results[feed.first_row + first + i] + head * layout.value_size);
  }
}

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Attention& attention) {
  return std::make_unique<AttentionBody>(plan, model, attention);
}

}  // namespace lockstep::cpu
