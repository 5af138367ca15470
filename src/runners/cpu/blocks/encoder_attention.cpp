#include "runners/cpu/blocks/encoder_attention.h"

#include "base/error.h"

namespace lockstep::cpu {
namespace {

constexpr std::size_t kEncoderQueries = 32;  // in one call of the kernel

// One head is a few cache lines in each row, which the processor does not foresee, so a task asks
// for the next one's while it computes. GCC drops a call to a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_head(const Projected& rows, std::size_t row,
                                                 std::size_t column, std::size_t size) {
  for (std::size_t at = column; at < column + size; at += kernels::kCacheLine / sizeof(float)) {
    __builtin_prefetch(rows.keys[row] + at, 0, 2);
    __builtin_prefetch(rows.values[row] + at, 0, 2);
    __builtin_prefetch(rows.queries[row] + at, 0, 2);
  }
}

}  // namespace

EncoderAttention::EncoderAttention(const model::Attention& attention, std::size_t context_length)
    : layout_(formats::TensorType::f16, formats::TensorType::f16, attention.head_size,
              attention.head_size),
      heads_(attention.heads),
      scale_(attention.scale),
      page_bytes_(layout_.key_bytes + layout_.value_bytes),
      partials_bytes_(
          Scratch::bytes<float>(kEncoderQueries * kernels::partial_floats(layout_.key_size))),
      thread_bytes_(partials_bytes_ +
                    kernels::divide_up(context_length, kernels::kPagePositions) * page_bytes_) {
  if (layout_.key_size > kernels::kMaxHeadSize) {
    fail(ErrorKind::unsupported, "the head size is {}; the limit is {}", layout_.key_size,
         kernels::kMaxHeadSize);
  }
}

void EncoderAttention::attend(const Step& step, std::span<const PlacedInput> inputs,
                              const Projected& rows, bool outputs_only) const {
  const Scratch::Scope scope(step.scratch);
  std::byte* memory = step.scratch.take<std::byte>(scratch_bytes(step.pool.size())).data();
  step.pool.for_each(inputs.size() * heads_, [&](std::size_t task, int thread) {
    const auto& [input, first_row] = inputs[task / heads_];
    const std::size_t tokens = input.tokens.size();
    const std::size_t column = task % heads_ * layout_.key_size;
    auto* partials = reinterpret_cast<float*>(memory + thread * thread_bytes_);
    std::byte* pages = memory + thread * thread_bytes_ + partials_bytes_;
    // The last page's other slots keep old bytes, which no query sees.
    for (std::size_t i = 0; i < tokens; ++i) {
      if (const std::size_t next = column + layout_.key_size; next < rows.keys.width) {
        prefetch_head(rows, first_row + i, next, layout_.key_size);
      } else if (first_row + tokens + i < rows.keys.count) {
        prefetch_head(rows, first_row + tokens + i, 0, layout_.key_size);
      }
      step.kernels.store_key_value(layout_, rows.keys[first_row + i] + column,
                                   rows.values[first_row + i] + column, i % kernels::kPagePositions,
                                   pages + i / kernels::kPagePositions * page_bytes_);
    }
    const Rows head = rows.queries.columns(column, layout_.key_size);
    const Rows queries = outputs_only ? head.rows(first_row + input.first_output, input.outputs)
                                      : head.rows(first_row, tokens);
    for (std::size_t first = 0; first < queries.count; first += kEncoderQueries) {
      const Rows batch = queries.rows(first, std::min(kEncoderQueries, queries.count - first));
      attend_batch(step.kernels, batch, tokens, pages, partials);
    }
  });
}

void EncoderAttention::attend_batch(const kernels::Kernels& kernels, Rows queries,
                                    std::size_t tokens, const std::byte* pages,
                                    float* partials) const {
  const float* heads[kEncoderQueries];
  kernels::Visible visible[kEncoderQueries];
  for (std::size_t i = 0; i < queries.count; ++i) {
    kernels.scale(scale_, queries.width, queries[i]);
    heads[i] = queries[i];
  }
  for (std::size_t start = 0; start < tokens; start += kernels::kSegmentPositions) {
    const std::size_t seen = std::min(kernels::kSegmentPositions, tokens - start);
    std::fill_n(visible, queries.count, kernels::Visible{0, static_cast<std::int32_t>(seen)});
    kernels::Segment segment{
        .layout = &layout_, .query_count = queries.count, .queries = heads, .visible = visible};
    for (std::size_t page = 0; page * kernels::kPagePositions < seen; ++page) {
      segment.pages[page] = pages + (start / kernels::kPagePositions + page) * page_bytes_;
    }
    kernels.attend(segment, start > 0, partials);
  }
  for (std::size_t i = 0; i < queries.count; ++i) {
    kernels.finish_partial(partials + i * kernels::partial_floats(queries.width), queries.width,
                           queries[i]);
  }
}

}  // namespace lockstep::cpu
