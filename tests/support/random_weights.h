#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "formats/half.h"
#include "formats/quant.h"

namespace lockstep::testing {

/// Seeded draws that are the same with every compiler and library, unlike the standard
/// distributions.
class Draws {
 public:
  explicit Draws(std::uint64_t seed) : engine_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }

  template <class Range>
  auto one_of(const Range& range) {
    return range[between(0, static_cast<int>(std::size(range)) - 1)];
  }

  std::vector<float> floats(std::size_t count, float largest = 1) {
    std::vector<float> values(count);
    for (float& value : values)
      value = static_cast<float>(between(-32768, 32768)) / 32768 * largest;
    return values;
  }

  /// Blocks of any type with every bit of their codes random, and values up to about `largest`.
  std::vector<std::byte> blocks(formats::TensorType type, std::size_t count, float largest = 1) {
    std::vector<std::byte> bytes(formats::row_bytes(type, count));
    if (!formats::is_quantised(type)) {
      formats::quantise(type, floats(count, largest), bytes.data());
      return bytes;
    }
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(engine_());
    const Scales scales = scales_of(type);
    for (std::size_t at = 0; at < bytes.size(); at += formats::type_info(type).block_bytes) {
      for (std::size_t i = 0; i < scales.count; ++i) {
        const std::uint16_t half = formats::float_to_f16(floats(1, largest / scales.range)[0]);
        std::memcpy(&bytes[at + scales.offset + 2 * i], &half, 2);
      }
    }
    return bytes;
  }

 private:
  struct Scales {
    std::size_t offset;
    std::size_t count;
    float range;  // of what they multiply
  };

  static Scales scales_of(formats::TensorType type) {
    using enum formats::TensorType;
    switch (type) {
      case q4_1:
      case q5_1: return {0, 2, 32};
      case q8_0:
      case iq4_nl: return {0, 1, 128};
      case q2_k: return {80, 2, 45};
      case q3_k: return {108, 1, 128};
      case q4_k:
      case q5_k: return {0, 2, 1500};
      case q6_k: return {208, 1, 4096};
      case iq4_xs: return {0, 1, 4096};
      default: return {0, 1, 16};
    }
  }

  std::mt19937_64 engine_;
};

/// For comparisons in which 0 and -0 differ.
inline std::vector<std::uint32_t> bits_of(std::span<const float> values) {
  std::vector<std::uint32_t> bits(values.size());
  std::transform(values.begin(), values.end(), bits.begin(), std::bit_cast<std::uint32_t, float>);
  return bits;
}

}  // namespace lockstep::testing
