// Searches for the scales and codes that quantise a block with the least error.
#pragma once

#include <array>
#include <cstdint>

#include "formats/tensor_type.h"

namespace lockstep::formats {

/// The fields of one block, as in Block, before they are packed.
struct BlockChoice {
  std::array<std::uint8_t, 256> codes;
  std::array<std::uint8_t, 16> sub_scales;  // two's complement
  std::array<std::uint8_t, 16> sub_minimums;
  std::uint16_t scale;
  std::uint16_t minimum;  // with the sign that the file stores
};

/// Chooses the scales and codes of a block whose values are within F16's range. For the 4-, 5- and
/// 6-bit types with even levels.
BlockChoice search_block(TensorType type, const float* values);

}  // namespace lockstep::formats
