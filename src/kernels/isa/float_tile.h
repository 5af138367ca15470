// The inner loop of every product in floats: weights, keys and values. Each output is one chain
// of fused multiply-adds, in the order of the columns.
#pragma once

#include <utility>

#include "kernels/layout.h"
#include "kernels/simd/simd.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

constexpr std::size_t kMaxFloatRows = kRegisters == 32 ? 8 : 6;

/// Reads a vector of a panel's column. Q8_0 here is the layout of cached values.
template <TensorType kType>
LOCKSTEP_INLINE Floats load_column(const std::byte* panel, std::size_t column, std::size_t row) {
  const std::size_t index = column * kPanelRows + row;
  if constexpr (kType == TensorType::f32) {
    return load<Floats>(panel + index * 4);
  } else if constexpr (kType == TensorType::f16) {
    return load_f16(panel + index * 2);
  } else if constexpr (kType == TensorType::bf16) {
    return as<Floats>(load_u16(panel + index * 2) << 16);
  } else if constexpr (kType == TensorType::f8_e4m3) {
    // The eight smallest magnitudes are subnormal. The others need only a new exponent bias.
    const Ints codes = load_i8(panel + index);
    const Ints magnitudes = codes & 0x7F;
    const Ints bits = magnitudes < 8 ? as<Ints>(to_floats(magnitudes) * 0x1p-9F)
                                     : (magnitudes << 20) + (120 << 23);
    return as<Floats>(as<Words>(bits) | (as<Words>(codes) & 0x80000000U));
  } else {
    return to_floats(load_i8(panel + index));
  }
}

/// The sums of `kRows` inputs against kWidth of a panel's rows, in registers.
template <std::size_t kRows>
struct FloatTile {
  // Few inputs need more vectors to have enough chains in flight.
  static constexpr std::size_t kVectors = kRows <= 2 && kLanes < 16 ? 4 : 2;
  static constexpr std::size_t kWidth = kVectors * kLanes;

  Floats sums[kRows][kVectors] = {};

  /// Adds the panel's rows from `first`. Over all the values of `first`, it prefetches as many
  /// bytes from `upcoming` as it reads.
  template <TensorType kType>
  LOCKSTEP_INLINE void add(const std::byte* panel, std::size_t first, std::size_t columns,
                           const float* input, std::size_t stride, const std::byte* upcoming) {
    constexpr std::size_t value_bytes = formats::row_bytes(kType, 32) / 32;
    for (std::size_t column = 0; column < columns; ++column) {
      LOCKSTEP_UNROLL
      for (std::size_t at = 0; at < kWidth * value_bytes; at += kCacheLine) {
        prefetch(upcoming, (first * columns + column * kWidth) * value_bytes + at);
      }
      Floats weights[kVectors];
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) {
        weights[v] = load_column<kType>(panel, column, first + v * kLanes);
      }
      LOCKSTEP_UNROLL
      for (std::size_t row = 0; row < kRows; ++row) {
        const Floats x = splat(input[row * stride + column]);
        LOCKSTEP_UNROLL
        for (std::size_t v = 0; v < kVectors; ++v) sums[row][v] = fma(weights[v], x, sums[row][v]);
      }
    }
  }

  LOCKSTEP_INLINE void write(float* out, std::size_t stride) const {
    LOCKSTEP_UNROLL
    for (std::size_t row = 0; row < kRows; ++row) {
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v)
        store(out + row * stride + v * kLanes, sums[row][v]);
    }
  }
};

/// Calls `visit.template operator()<rows>()`, for 1 to kMaxFloatRows.
template <std::size_t kRows = kMaxFloatRows, class Visit>
LOCKSTEP_INLINE void with_row_count(std::size_t rows, Visit visit) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return with_row_count<kRows - 1>(rows, visit);
  }
  visit.template operator()<kRows>();
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
