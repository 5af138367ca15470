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

}  // namespace lockstep::kernels
