// The primitives in plain C++. This is their definition: every other instruction set gives the
// same bits.
#pragma once

#include "formats/half.h"
#include "kernels/simd/types.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace lockstep::kernels::LOCKSTEP_ISA {

template <class Vector, class Lane>
LOCKSTEP_INLINE Vector from_lanes(Lane lane) {
  return Vector{lane(0), lane(1), lane(2), lane(3)};
}

#if defined(__SSE2__)
/// x + y, rounded to odd: a sum that is not exact becomes the neighbour whose last bit is 1. That
/// bit stands for all that was lost, so rounding again, to a float, is the same as rounding once.
LOCKSTEP_INLINE __m128d add_to_odd(__m128d x, __m128d y) {
  const __m128d sum = x + y;
  // One of these differences is what the sum lost, and the other has the same sign or is 0. The
  // product is positive if the true sum is further from 0, and NaN if the sum is not finite.
  const __m128d side = ((x - (sum - y)) + (y - (sum - x))) * sum;
  const auto nearer = as<__m128i>(side < 0.0);
  const auto further = as<__m128i>(side > 0.0);
  return as<__m128d>((as<__m128i>(sum) + nearer) | ((nearer | further) & 1));
}

/// a * b + c, rounded once. The processor may lack the instruction, and the C library's fmaf rounds
/// twice on some systems. A product of two floats is exact in a double. Inlining this would
/// gain little, and make every unrolled loop many times as long.
[[gnu::noinline]] inline Floats fma(Floats a, Floats b, Floats c) {
  const auto low = [](Floats x) LOCKSTEP_LAMBDA { return _mm_cvtps_pd(x); };
  const auto high = [](Floats x) LOCKSTEP_LAMBDA { return _mm_cvtps_pd(_mm_movehl_ps(x, x)); };
  return _mm_movelh_ps(_mm_cvtpd_ps(add_to_odd(low(a) * low(b), low(c))),
                       _mm_cvtpd_ps(add_to_odd(high(a) * high(b), high(c))));
}
#else
/// a * b + c, rounded once. Every ARM64 processor has the instruction.
LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return from_lanes<Floats>([&](int i) { return __builtin_fmaf(a[i], b[i], c[i]); });
}
#endif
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
