// Seeded numbers and weights, for the golden checks and the tests.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <vector>

#include "formats/half.h"
#include "formats/quant.h"

namespace lockstep::golden {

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
    if (type == formats::TensorType::f8_e4m3) {
      const std::vector<float> values = floats(count, largest / 256);
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint16_t half = formats::float_to_f16(values[i]);
        bytes[i] = static_cast<std::byte>((half >> 8 & 0x80) | (half >> 7 & 0x7F));
      }
      return bytes;
    }
    if (!formats::is_quantised(type)) {
      formats::quantise(type, floats(count, largest), bytes.data());
      return bytes;
    }
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(engine_());
    const Scales scales = scales_of(type);
    for (std::size_t at = 0; at < bytes.size(); at += formats::type_info(type).block_bytes) {
      for (std::size_t i = 0; i < scales.count; ++i) {
        put_scale(type, floats(1, largest / scales.range)[0], i, &bytes[at + scales.offset]);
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
      case iq1_s: return {0, 1, 17};
      case iq1_m: return {48, 1, 17};
      case iq2_xxs:
      case iq2_xs:
      case iq2_s: return {0, 1, 167};
      case iq3_xxs:
      case iq3_s: return {0, 1, 480};
      case mxfp4: return {0, 1, 12};
      case nvfp4: return {0, 4, 12};
      case tq1_0: return {52, 1, 1};
      case tq2_0: return {64, 1, 2};
      case q1_0:
      case q2_0: return {0, 1, 2};
      default: return {0, 1, 16};
    }
  }

  // Writes about `scale` as the `i`th of a block's scales.
  static void put_scale(formats::TensorType type, float scale, std::size_t i, std::byte* scales) {
    const std::uint16_t half = formats::float_to_f16(scale);
    if (type == formats::TensorType::mxfp4) {
      scales[i] = static_cast<std::byte>((std::bit_cast<std::uint32_t>(scale) >> 23) + 1);
    } else if (type == formats::TensorType::nvfp4) {
      // E4M3 is the top of an F16 with a bias that is 8 less, and the format halves it.
      scales[i] = static_cast<std::byte>(formats::float_to_f16(scale / 128) >> 7 & 0x7F);
    } else if (type == formats::TensorType::iq1_m) {
      for (int nibble = 0; nibble < 4; ++nibble) {
        std::byte& byte = scales[2 * nibble + 1];
        byte = (byte & std::byte{15}) | static_cast<std::byte>(half >> (4 * nibble) << 4);
      }
    } else {
      std::memcpy(scales + 2 * i, &half, 2);
    }
  }

  std::mt19937_64 engine_;
};

}  // namespace lockstep::golden
