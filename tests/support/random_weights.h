#pragma once

#include <algorithm>

#include "golden/draws.h"

namespace lockstep::testing {

using golden::Draws;

/// For comparisons in which 0 and -0 differ.
inline std::vector<std::uint32_t> bits_of(std::span<const float> values) {
  std::vector<std::uint32_t> bits(values.size());
  std::transform(values.begin(), values.end(), bits.begin(), std::bit_cast<std::uint32_t, float>);
  return bits;
}

}  // namespace lockstep::testing
