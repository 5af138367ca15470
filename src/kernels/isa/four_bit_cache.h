// The form of keys and values in a Q4_0 cache. It has the size of the weight type of that name, and
// levels of its own, which suit the bell curve that rotated values follow.
//
// A block is 32 dimensions of a page's 32 positions, laid out as a block of a quantised panel: an
// F16 scale for each position, and then a plane of 4-bit codes. A value is its position's scale
// times its code's level. The plane's rows are positions for keys, and dimensions for values, so
// that one product serves both.
#pragma once

#include "kernels/layout.h"

namespace lockstep::kernels::LOCKSTEP_ISA::four_bit {

/// Fitted by Lloyd's method to blocks of rotated keys and values. They have only six bits, because
/// wider ones would overflow the 16-bit sums of AVX2 sooner.
constexpr int kLevels[16] = {-32, -25, -20, -16, -12, -9, -6, -3, 0, 3, 6, 9, 12, 16, 21, 26};

constexpr std::size_t kCodesAt = PanelLayout(TensorType::q4_0).codes_at;
constexpr std::size_t kBlockBytes = PanelLayout(TensorType::q4_0).block_bytes;

/// Lays a block of keys out as a block of values. No number changes.
void transpose(const std::byte* keys, std::byte* values);

/// Writes the codes for 32 dimensions of the key, or the value, at position `slot` into a block.
/// Returns their scale, which the caller rounds and stores.
float store_key(const float* key, std::size_t slot, std::byte* block);
float store_value(const float* value, std::size_t slot, std::byte* block);

/// For each of `rows` inputs, and each row of the block's plane, takes
///
///     sum = fma(factor * dot, input scale, sum)
///
/// where `dot` is the exact integer sum of level * input code. The factor of a key is its scale.
/// That of a value is 1, as its scales belong in the input. `tile` is float[rows][32]. A block's
/// bytes are prefetched from `upcoming`.
void add_product(const std::byte* block, bool is_keys, const InputBlock* input, std::size_t rows,
                 float* tile, const std::byte* upcoming);

}  // namespace lockstep::kernels::LOCKSTEP_ISA::four_bit
