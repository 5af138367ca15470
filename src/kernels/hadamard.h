// The rotation that spreads a few large values over a whole head before it is rounded to four bits.
#pragma once

#include <cstddef>

namespace lockstep::kernels {

/// Rotates `count` values, which is a multiple of 32. They are cut into spans, each the largest
/// power of two that is left. A span's values are multiplied by fixed signs over the square root of
/// its length. Then, for each distance from 1 up, the pairs (a, b) become (a + b, a - b).
void hadamard(float* x, std::size_t count);

/// The inverse, which takes the same sums and then multiplies.
void undo_hadamard(float* x, std::size_t count);

}  // namespace lockstep::kernels
