#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

/// Passes over a row of logits, on the best instruction set and with the same bits on all.
namespace lockstep::kernels {

/// The largest value, or -infinity for none. NaN if any value is NaN.
float max_value(std::span<const float> values);

/// Writes exp(value - shift) to `out`, unless that is null, and returns their sum. `out` may be
/// `values`. For `value <= shift`; the relative error is about 2e-7, and below e^-87 it gives 0.
float exp_sum(std::span<const float> values, float shift, float* out);

/// Writes the indexes of the values that are at least `threshold`, in order, and returns how many.
/// `out` has room for every index.
std::size_t indexes_at_least(std::span<const float> values, float threshold, std::int32_t* out);

/// Of `value - shift`, over the values that are not -infinity. Offsets stop at -1e15.
struct Moments {
  double count = 0;
  double sum = 0;
  double squares = 0;
};
Moments moments(std::span<const float> values, float shift);

/// The sum of `weight * (value - shift)`, for weights that are 0 where the value is -infinity.
double weighted_offset_sum(std::span<const float> values, float shift, const float* weights);

void divide(std::span<float> values, float divisor);

}  // namespace lockstep::kernels
