// Converts between floats and the blocks of each tensor type.
#pragma once

#include <cstddef>
#include <span>

#include "formats/tensor_type.h"

namespace lockstep::formats {

/// Decodes whole blocks, which need no alignment, into `out`.
void dequantise(TensorType type, const std::byte* blocks, std::span<float> out);

/// Whether the `count` values of these blocks are all finite. Of a quantised block it seldom
/// reads more than the scales.
bool all_finite(TensorType type, const std::byte* blocks, std::size_t count);

/// False for a type that can only be read.
bool can_quantise(TensorType type);

/// Encodes whole blocks, to the same bytes on every machine under FloatMode. A type that can only
/// be read is an unsupported error; a value that is not finite, or is too large for the type, is
/// invalid_file.
void quantise(TensorType type, std::span<const float> values, std::byte* blocks);

/// dequantise() and then quantise(), for `count` values that are whole blocks of both types.
void requantise(TensorType from, const std::byte* blocks, std::size_t count, TensorType to,
                std::byte* out);

}  // namespace lockstep::formats
