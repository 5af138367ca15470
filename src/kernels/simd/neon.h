// The vector primitives for NEON. portable.h defines what each must compute.
#pragma once

#include <arm_neon.h>

#include "kernels/simd/types.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

LOCKSTEP_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
LOCKSTEP_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
LOCKSTEP_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }

LOCKSTEP_INLINE Floats load_f16(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
LOCKSTEP_INLINE void store_f16(void* to, Floats x) { store(to, vcvt_f16_f32(x)); }
LOCKSTEP_INLINE Words load_u16(const void* from) { return vmovl_u16(load<uint16x4_t>(from)); }
LOCKSTEP_INLINE Ints load_i8(const void* from) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<std::uint32_t>(from)))));
}
LOCKSTEP_INLINE void store_i8(void* to, Ints x) {
  const int16x4_t shorts = vmovn_s32(x);
  store(to, vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0));
}

LOCKSTEP_INLINE std::int32_t sum_lanes(Ints x) { return vaddvq_s32(x); }
LOCKSTEP_INLINE std::int32_t max_lane(Ints x) { return vmaxvq_s32(x); }
LOCKSTEP_INLINE float max_lane(Floats x) { return vmaxvq_f32(x); }
LOCKSTEP_INLINE unsigned lanes_at_least(Floats x, Floats threshold) {
  return vaddvq_s32((x >= threshold) & Ints{1, 2, 4, 8});
}

LOCKSTEP_INLINE Words look_up_bytes(const std::uint8_t* table, Words indexes) {
  return as<Words>(vqtbl1q_u8(vld1q_u8(table), as<uint8x16_t>(indexes)));
}
LOCKSTEP_INLINE Words look_up_words(const std::uint32_t* table, Words indexes) {
  return Words{table[indexes[0]], table[indexes[1]], table[indexes[2]], table[indexes[3]]};
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
