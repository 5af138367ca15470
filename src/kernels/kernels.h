// The table of numeric kernels, of which there is one for each instruction set. All the tables give
// the same bits, and each kernel's source states the order of its arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/layout.h"

namespace lockstep::kernels {

/// Bumped by any change to the bits that the kernels or the runner compute. A test pins it.
constexpr int kArithmeticVersion = 1;

/// Attention is a softmax over each 256 positions, counted from position 0, merged in order. The
/// segments can be computed on any threads, and the result does not depend on where a step began.
constexpr std::size_t kSegmentPages = 8;
constexpr std::size_t kSegmentPositions = kSegmentPages * kPagePositions;
constexpr std::size_t kMaxHeadSize = 576;  // DeepSeek's latent with its rotated part

/// The positions of a segment that a query sees, counted from the segment's start.
struct Visible {
  std::int32_t begin;
  std::int32_t end;
};

/// Queries that share one key and value head, against one segment of it.
struct Segment {
  const HeadLayout* layout;
  /// The head's keys, then values, in each page. The entries past kSegmentPages are the next
  /// segment's, which are only prefetched. A page that no query sees may be null.
  const std::byte* pages[2 * kSegmentPages];
  std::size_t query_count;
  const float* const* queries;  // already scaled
  const Visible* visible;
  /// If not null, each query has kSegmentPositions finite values, which are added to its scores.
  const float* const* biases = nullptr;
  /// If the layout's values are in its keys: room for kSegmentPages * value_bytes.
  std::byte* value_room = nullptr;
};

/// A "partial" is a softmax-weighted sum of values that is not yet divided. It holds the sum,
/// padded to whole panels, and then in a vector of their own the largest score and the sum of the
/// weights.
constexpr std::size_t partial_floats(std::size_t value_size) {
  return round_up(value_size, kPanelRows) + 16;
}

/// The weights of a convolution: one row for each tap, from the oldest to the newest.
struct Taps {
  const float* weights;
  std::size_t count;
  std::size_t stride;
  const float* bias = nullptr;  // one for each channel, if there is any
};

/// One token for one head of a delta net.
struct DeltaToken {
  const float* query;
  const float* key;
  float* value;  // padded with zeros to whole panels; the result replaces it
  float decay;
  float strength;
};

/// A Mamba2 head's matrix is cut into strips of this many values, each float[key_size][kScanStrip].
constexpr std::size_t kScanStrip = 16;
constexpr std::size_t kMaxScanTokens = 32;

/// One head of a Mamba2 layer, and one token for it.
struct ScanHead {
  std::size_t key_size;
  std::size_t value_size;
  float decay_rate;
  float skip;
};
struct ScanToken {
  const float* query;
  const float* key;
  float* value;  // padded with zeros to whole strips; the result replaces it
  float step;    // before the softplus
};

/// State files record these numbers, so a new function goes at the end.
enum class Function { silu, gelu_tanh, sigmoid, gelu, relu_squared, clamped_swiglu, capped_swiglu };

/// A function with the numbers that the two bounded SwiGLUs need. See model::Activation.
struct Activation {
  Function function;
  float gate_bound = 0;
  float up_bound = 0;
  float slope = 1;
};

/// One instruction set's kernels. All give the same bits. A `tile` is float[rows][32].
struct Kernels {
  std::string_view name;

  /// Lays 32 rows of `type`, as they are in a file, out as a panel.
  void (*pack_panel)(TensorType type, const std::byte* rows, std::size_t columns, std::byte* panel);

  /// Writes block `i` of a row to `out[i * stride]`.
  void (*quantise_row)(const float* row, std::size_t columns, InputBlock* out, std::size_t stride);

  /// tile = input x panel. The input is [columns / 32][rows].
  void (*multiply_quantised)(TensorType type, const std::byte* panel, std::size_t columns,
                             const InputBlock* input, std::size_t rows, float* tile);
  /// tile = input x panel. The input is [rows][stride].
  void (*multiply_floats)(TensorType type, const std::byte* panel, std::size_t columns,
                          const float* input, std::size_t stride, std::size_t rows, float* tile);

  /// tile += input x panel, for a LoRA adapter's few columns. The input is [rows][columns]. The
  /// panel is F32 or F16, or for Q8_0 int8[columns][32] and then a float scale for each column.
  void (*add_thin_product)(TensorType type, const std::byte* panel, std::size_t columns,
                           const float* input, std::size_t rows, float* tile);

  /// out = tile + bias, or out += tile + bias. `bias` is 32 values or null.
  void (*store_tile)(const float* tile, std::size_t rows, const float* bias, bool accumulate,
                     float* out, std::size_t stride);

  /// out = function(x) * factor, or function(x) if `factor` is null. `out` may be either.
  void (*activate)(Function function, const float* x, const float* factor, std::size_t count,
                   float* out);
  /// The same for any function. A bounded SwiGLU needs both `gate` and `up`.
  void (*activate_gated)(const Activation& activation, const float* gate, const float* up,
                         std::size_t count, float* out);
  void (*scale)(float factor, std::size_t count, float* x);
  /// x = cap * tanh(x / cap), computed as fma(sigmoid(x * (2 / cap)), 2 cap, -cap).
  void (*soft_cap)(float cap, std::size_t count, float* x);
  /// out += x * scale.
  void (*add_scaled)(const float* x, float scale, std::size_t count, float* out);
  /// The sum of x * y, with each product rounded.
  float (*dot)(const float* x, const float* y, std::size_t count);
  /// RMS norm, after taking away the mean if `centre`. `bias` may be null and `out` may be `x`.
  void (*normalise)(const float* x, std::size_t count, bool centre, float epsilon,
                    const float* weight, const float* bias, float* out);
  /// RoPE: rotates each (a, b) to (a cos - b sin, b cos + a sin). Pair `i` is elements `2i` and
  /// `2i + 1` if `adjacent`, else `i` and `i + pairs`. `cos_sin` is the cosines and then the sines,
  /// one for each element, with the sine of an `a` negated.
  void (*rotate)(float* x, std::size_t pairs, bool adjacent, const float* cos_sin);

  /// Rounds one position's key and value into a head's part of a page. If the layout's values are
  /// in its keys, `value` is not read.
  void (*store_key_value)(const HeadLayout& layout, const float* key, const float* value,
                          std::size_t slot, std::byte* page);
  /// Writes a partial for each query, or merges into the ones that are there.
  void (*attend)(const Segment& segment, bool merge, float* partials);
  void (*merge_partial)(const float* next, std::size_t value_size, float* partial);
  /// Merges in an attention sink: one more position, with this score and a value of zeros.
  void (*merge_sink)(float score, std::size_t value_size, float* partial);
  /// Divides a partial by the sum of its weights.
  void (*finish_partial)(const float* partial, std::size_t value_size, float* out);

  /// out = x * factor. `out` may be either.
  void (*multiply)(const float* x, const float* factor, std::size_t count, float* out);
  /// Convolves each channel with its own past, and shifts `x` into `history`, which is
  /// [taps - 1][count] with the oldest first. `out` may be `x`.
  void (*convolve)(const Taps& taps, const float* x, std::size_t count, float* history, float* out);
  /// For each token in turn, S = decay S + key (x) strength (value - decay key S), and the result
  /// is query S. The matrix S is float panels whose rows are values and whose columns are keys.
  void (*apply_delta_rule)(const DeltaToken* tokens, std::size_t count, std::size_t key_size,
                           std::size_t value_size, float* matrix);
  /// For each of up to kMaxScanTokens tokens in turn, S = exp(decay_rate dt) S + key (x) dt value,
  /// where dt = softplus(step). The result is query S + skip value.
  void (*selective_scan)(const ScanToken* tokens, std::size_t count, const ScanHead& head,
                         float* matrix);

  // See logits.h.
  float (*max_value)(const float* values, std::size_t count);
  float (*exp_sum)(const float* values, std::size_t count, float shift, float* out);
  std::size_t (*indexes_within)(const float* values, std::size_t count, float low, float high,
                                std::int32_t* out);
  /// Writes the weight of tally_at_least(), and returns its count.
  std::size_t (*tally_at_least)(const float* values, std::size_t count, float threshold,
                                const float* weights, float* weight);
  std::size_t (*contenders)(const float* values, const std::int32_t* ids, std::size_t count,
                            std::int32_t first_id, std::uint64_t key, float shift, float floor,
                            std::int32_t* out);
  /// Writes the sum and the sum of squares of moments(), and returns its count.
  std::size_t (*offset_sums)(const float* values, std::size_t count, float shift, float* sums);
  float (*weighted_offset_sum)(const float* values, std::size_t count, float shift,
                               const float* weights);
  void (*divide)(float* values, std::size_t count, float divisor);
  void (*closeness)(float* values, std::size_t count, float shift, float centre);
};

/// Those that this processor can run, from "portable" to the fastest.
const std::vector<const Kernels*>& available_kernels();

/// By name, in any letter case; "" and "auto" are the fastest. One that this processor lacks is an
/// unsupported error.
const Kernels& find_kernels(std::string_view name);

}  // namespace lockstep::kernels
