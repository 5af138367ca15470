// Passes over a row of logits, with the same bits on every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lockstep::kernels {

struct Kernels;

const Kernels& fastest_kernels();

/// The largest value, or -infinity for none. NaN if any value is NaN.
float max_value(std::span<const float> values, const Kernels& isa = fastest_kernels());

/// Writes exp(value - shift) to `out`, unless that is null, and returns their sum. `out` may be
/// `values`. For `value <= shift`; the relative error is about 2e-7, and below e^-87 it gives 0.
float exp_sum(std::span<const float> values, float shift, float* out,
              const Kernels& isa = fastest_kernels());

/// Writes the indexes of the values from `low` up to, but not including, `high`, in order, and
/// returns how many. `out` has room for every index.
std::size_t indexes_within(std::span<const float> values, float low, float high, std::int32_t* out,
                           const Kernels& isa);

/// Of the values that reach a finite threshold.
struct Tally {
  std::size_t count = 0;
  double weight = 0;
};
Tally tally_at_least(std::span<const float> values, float threshold, const float* weights,
                     const Kernels& isa);

/// Like indexes_within(), for the values where `value - shift + noise` reaches `floor`, and a few
/// more. The noise is Gumbel, from split_mix() of `key` and the value's id. Where `ids` is null,
/// they count up from `first_id`.
std::size_t contenders(std::span<const float> values, const std::int32_t* ids,
                       std::int32_t first_id, std::uint64_t key, float shift, float floor,
                       std::int32_t* out, const Kernels& isa);

/// Of `value - shift`, over the values that are not -infinity. Offsets stop at -1e15.
struct Moments {
  double count = 0;
  double sum = 0;
  double squares = 0;
};
Moments moments(std::span<const float> values, float shift, const Kernels& isa);

/// The sum of `weight * (value - shift)`, for weights that are 0 where the value is -infinity.
double weighted_offset_sum(std::span<const float> values, float shift, const float* weights,
                           const Kernels& isa);

void divide(std::span<float> values, float divisor, const Kernels& isa);

/// Replaces each value by `-|value - shift - centre|`.
void closeness(std::span<float> values, float shift, float centre, const Kernels& isa);

}  // namespace lockstep::kernels
