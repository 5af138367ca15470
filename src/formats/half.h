// Conversions between float and the narrower floats. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace lockstep::formats {

constexpr float f16_to_float(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t magnitude = half & 0x7FFFU;
  if (magnitude >= 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | magnitude << 13);
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(value));
}

constexpr std::uint16_t float_to_f16(float value) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000;
  const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return sign | 0x7E00;
  if (magnitude >= 0x477FF000) return sign | 0x7C00;  // 65520 and above round to infinity
  if (magnitude < 113U << 23) {
    // Floats just above 0.5 are as far apart as subnormal halves, so the addition rounds for us.
    return sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FF);
  }
  return sign | (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
}

constexpr float kMaxF16 = 65504;

/// The nearest half, or the next one away from zero where that falls short by more than 0.1%, as
/// subnormals do. A scale rounded like this still reaches the largest value of its block.
constexpr std::uint16_t f16_at_least(float value) {
  const std::uint16_t half = float_to_f16(value);
  const float reach = f16_to_float(half) * 1.001F;
  return half + ((value < 0 ? reach > value : reach < value) ? 1 : 0);
}

constexpr float bf16_to_float(std::uint16_t half) {
  return std::bit_cast<float>(std::uint32_t{half} << 16);
}

constexpr std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return bits >> 16 | 0x40;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/// E4M3 has the bits of the top of an F16, with an exponent bias that is 8 less. It has no
/// infinity, and a magnitude of all ones is its NaN.
constexpr float e4m3_to_float(std::uint8_t code) {
  const int magnitude = code & 0x7F;
  return magnitude == 0x7F ? f16_to_float(0x7E00)
                           : f16_to_float((code & 0x80) << 8 | magnitude << 7) * 256;
}

}  // namespace lockstep::formats
