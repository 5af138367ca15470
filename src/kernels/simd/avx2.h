// The vector primitives for AVX2. portable.h defines what each must compute.
#pragma once

#include <immintrin.h>

#include "kernels/simd/types.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
LOCKSTEP_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
LOCKSTEP_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }

LOCKSTEP_INLINE Floats load_f16(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
LOCKSTEP_INLINE void store_f16(void* to, Floats x) {
  store(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
LOCKSTEP_INLINE Words load_u16(const void* from) {
  return as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(from)));
}
LOCKSTEP_INLINE Ints load_i8(const void* from) {
  return as<Ints>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<std::int64_t>(from))));
}

// Folds the eight lanes to one with a commutative operation on four.
template <class Fold>
LOCKSTEP_INLINE __m128i fold_lanes(__m256i x, Fold fold) {
  const __m128i four = fold(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
  const __m128i two = fold(four, _mm_shuffle_epi32(four, 0b01001110));
  return fold(two, _mm_shuffle_epi32(two, 0b10110001));
}

LOCKSTEP_INLINE void store_i8(void* to, Ints x) {
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(as<__m256i>(x)),
                                         _mm256_extracti128_si256(as<__m256i>(x), 1));
  store(to, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
}

LOCKSTEP_INLINE std::int32_t sum_lanes(Ints x) {
  const auto add = [](__m128i a, __m128i b) { return _mm_add_epi32(a, b); };
  return _mm_cvtsi128_si32(fold_lanes(as<__m256i>(x), add));
}
LOCKSTEP_INLINE std::int32_t max_lane(Ints x) {
  const auto larger = [](__m128i a, __m128i b) { return _mm_max_epi32(a, b); };
  return _mm_cvtsi128_si32(fold_lanes(as<__m256i>(x), larger));
}
LOCKSTEP_INLINE float max_lane(Floats x) {
  const auto larger = [](__m128i a, __m128i b) {
    return _mm_castps_si128(_mm_max_ps(_mm_castsi128_ps(a), _mm_castsi128_ps(b)));
  };
  return _mm_castsi128_ps(fold_lanes(as<__m256i>(x), larger))[0];
}
LOCKSTEP_INLINE unsigned lanes_at_least(Floats x, Floats threshold) {
  return _mm256_movemask_ps(_mm256_cmp_ps(x, threshold, _CMP_GE_OQ));
}

LOCKSTEP_INLINE Words look_up_bytes(const std::uint8_t* table, Words indexes) {
  const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return as<Words>(_mm256_shuffle_epi8(entries, as<__m256i>(indexes)));
}

// The gather instruction runs as microcode on many of the processors that stop at AVX2. This is a
// store, 16 loads and 7 blends on all of them, and leaves the shuffle unit free.
LOCKSTEP_INLINE Words look_up_words(const std::uint32_t* table, Words indexes) {
  std::uint32_t lanes[kLanes];
  store(lanes, indexes);
  asm("" : "+m"(lanes));  // or the compiler would extract the lanes with shuffles
  const auto entry = [&](int lane) LOCKSTEP_LAMBDA {
    return as<__m256i>(pinned(splat(static_cast<std::int32_t>(table[lanes[lane]]))));
  };
  const auto two = [&](int lane) LOCKSTEP_LAMBDA {
    return _mm256_blend_epi32(entry(lane), entry(lane + 1), 0xAA);
  };
  const auto four = [&](int lane) LOCKSTEP_LAMBDA {
    return _mm256_blend_epi32(two(lane), two(lane + 2), 0xCC);
  };
  return as<Words>(_mm256_blend_epi32(four(0), four(4), 0xF0));
}

LOCKSTEP_INLINE Shorts multiply_pairs(Words unsigned_bytes, Ints signed_bytes) {
  return as<Shorts>(_mm256_maddubs_epi16(as<__m256i>(unsigned_bytes), as<__m256i>(signed_bytes)));
}
LOCKSTEP_INLINE Ints add_pairs(Shorts x, std::int16_t factor) {
  return as<Ints>(_mm256_madd_epi16(as<__m256i>(x), _mm256_set1_epi16(factor)));
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
