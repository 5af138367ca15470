// The primitives in plain C++. This is their definition: every other instruction set gives the
// same bits.
#pragma once

#include "formats/half.h"
#include "kernels/simd/types.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

template <class Vector, class Lane>
LOCKSTEP_INLINE Vector from_lanes(Lane lane) {
  return Vector{lane(0), lane(1), lane(2), lane(3)};
}

/// a * b + c, rounded once.
LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return from_lanes<Floats>([&](int i) { return __builtin_fmaf(a[i], b[i], c[i]); });
}
/// Both give `b` when either is NaN.
LOCKSTEP_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
LOCKSTEP_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

LOCKSTEP_INLINE Words load_u16(const void* from) {
  using Narrow = std::uint16_t __attribute__((vector_size(kLanes * 2)));
  return __builtin_convertvector(load<Narrow>(from), Words);
}
LOCKSTEP_INLINE Floats load_f16(const void* from) {
  const Words halves = load_u16(from);
  const Words magnitude = (halves & 0x7FFF) << 13;
  // Multiplying moves the exponent to its new bias, and normalises subnormal halves on the way.
  const auto finite = as<Words>(as<Floats>(magnitude) * 0x1p112F);
  return as<Floats>((magnitude >= 0x0F800000 ? magnitude | 0x7F800000 : finite) | (halves & 0x8000)
                                                                                      << 16);
}
LOCKSTEP_INLINE void store_f16(void* to, Floats x) {
  for (std::size_t i = 0; i < kLanes; ++i) {
    store(static_cast<std::byte*>(to) + 2 * i, formats::float_to_f16(x[i]));
  }
}

using NarrowBytes = std::int8_t __attribute__((vector_size(kLanes)));
LOCKSTEP_INLINE Ints load_i8(const void* from) {
  return __builtin_convertvector(load<NarrowBytes>(from), Ints);
}
/// For values that fit.
LOCKSTEP_INLINE void store_i8(void* to, Ints x) {
  store(to, __builtin_convertvector(x, NarrowBytes));
}

LOCKSTEP_INLINE std::int32_t sum_lanes(Ints x) { return x[0] + x[1] + x[2] + x[3]; }

/// Unspecified if a lane is NaN, as is the sign of a zero.
template <class Vector>
LOCKSTEP_INLINE auto max_lane(Vector x) {
  auto largest = x[0];
  for (std::size_t i = 1; i < kLanes; ++i) largest = x[i] > largest ? x[i] : largest;
  return largest;
}

/// A bit for each lane.
LOCKSTEP_INLINE unsigned lanes_at_least(Floats x, Floats threshold) {
  return sum_lanes((x >= threshold) & Ints{1, 2, 4, 8});
}

/// Replaces each byte, which is below 16, by its entry.
LOCKSTEP_INLINE Words look_up_bytes(const std::uint8_t* table, Words indexes) {
  std::uint8_t bytes[sizeof indexes];
  store(bytes, indexes);
  for (std::uint8_t& byte : bytes) byte = table[byte];
  return load<Words>(bytes);
}

/// Replaces each lane by its entry.
LOCKSTEP_INLINE Words look_up_words(const std::uint32_t* table, Words indexes) {
  return from_lanes<Words>([&](int i) { return table[indexes[i]]; });
}

/// The sum of each two neighbouring products of bytes, which must fit.
LOCKSTEP_INLINE Shorts multiply_pairs(Words unsigned_bytes, Ints signed_bytes) {
  const Shorts even = as<Shorts>(as<Words>(signed_bytes) << 8) >> 8;
  const Shorts odd = as<Shorts>(signed_bytes) >> 8;
  return as<Shorts>(unsigned_bytes & 0x00FF00FF) * even +
         as<Shorts>(unsigned_bytes >> 8 & 0x00FF00FF) * odd;
}
LOCKSTEP_INLINE Ints add_pairs(Shorts x, std::int16_t factor) {
  return ((as<Ints>(as<Words>(x) << 16) >> 16) + (as<Ints>(x) >> 16)) * factor;
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
