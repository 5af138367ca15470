// The vector primitives for AVX-512. portable.h defines what each must compute.
#pragma once

// GCC 12 warns about the undefined vectors that its own intrinsics use.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernels/simd/types.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
LOCKSTEP_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
LOCKSTEP_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }

LOCKSTEP_INLINE Floats load_f16(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
LOCKSTEP_INLINE void store_f16(void* to, Floats x) {
  store(to, _mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
}
LOCKSTEP_INLINE Words load_u16(const void* from) {
  return as<Words>(_mm512_cvtepu16_epi32(load<__m256i>(from)));
}
LOCKSTEP_INLINE Ints load_i8(const void* from) {
  return as<Ints>(_mm512_cvtepi8_epi32(load<__m128i>(from)));
}
LOCKSTEP_INLINE void store_i8(void* to, Ints x) { store(to, _mm512_cvtepi32_epi8(as<__m512i>(x))); }

LOCKSTEP_INLINE std::int32_t sum_lanes(Ints x) { return _mm512_reduce_add_epi32(as<__m512i>(x)); }
LOCKSTEP_INLINE std::int32_t max_lane(Ints x) { return _mm512_reduce_max_epi32(as<__m512i>(x)); }
LOCKSTEP_INLINE float max_lane(Floats x) { return _mm512_reduce_max_ps(x); }
LOCKSTEP_INLINE unsigned lanes_at_least(Floats x, Floats threshold) {
  return _mm512_cmp_ps_mask(x, threshold, _CMP_GE_OQ);
}

LOCKSTEP_INLINE Words look_up_bytes(const std::uint8_t* table, Words indexes) {
  const __m512i entries = _mm512_broadcast_i32x4(load<__m128i>(table));
  return as<Words>(_mm512_shuffle_epi8(entries, as<__m512i>(indexes)));
}
LOCKSTEP_INLINE Words look_up_words(const std::uint32_t* table, Words indexes) {
  return as<Words>(_mm512_i32gather_epi32(as<__m512i>(indexes), table, 4));
}

LOCKSTEP_INLINE Shorts multiply_pairs(Words unsigned_bytes, Ints signed_bytes) {
  return as<Shorts>(_mm512_maddubs_epi16(as<__m512i>(unsigned_bytes), as<__m512i>(signed_bytes)));
}
LOCKSTEP_INLINE Ints add_pairs(Shorts x, std::int16_t factor) {
  return as<Ints>(_mm512_madd_epi16(as<__m512i>(x), _mm512_set1_epi16(factor)));
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
