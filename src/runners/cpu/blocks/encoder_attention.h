#pragma once

#include <span>

#include "runners/cpu/encoder.h"
#include "runners/cpu/step.h"

namespace lockstep::cpu {

/// An input's place in a pass.
struct PlacedInput {
  EncoderInput input;
  std::size_t first_row = 0;
};

struct Projected {
  Rows queries;
  Rows keys;
  Rows values;
};

/// Attention in which a token sees its whole input. A task is one head of one input: it rounds that
/// head's keys and values into its thread's own pages, which stay in the core's cache.
class EncoderAttention {
 public:
  EncoderAttention(const model::Attention& attention, std::size_t context_length);

  std::size_t scratch_bytes(std::size_t threads) const { return threads * thread_bytes_; }

  /// Replaces each query by its result; with `outputs_only`, only those of the inputs' outputs.
  void attend(const Step& step, std::span<const PlacedInput> inputs, const Projected& rows,
              bool outputs_only) const;

 private:
  void attend_batch(const kernels::Kernels& kernels, Rows queries, std::size_t tokens,
                    const std::byte* pages, float* partials) const;

  kernels::HeadLayout layout_;
  std::size_t heads_;
  float scale_;
  std::size_t page_bytes_;
  std::size_t partials_bytes_;
  std::size_t thread_bytes_;  // the partials, then the pages
};

}  // namespace lockstep::cpu
