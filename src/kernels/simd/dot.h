#pragma once

#include "kernels/layout.h"
#include "kernels/simd/simd.h"

/// `Codes<kBits, kZero>` holds 32 columns of weights for one vector of outputs, in the form that
/// the instruction set multiplies fastest. It is made from eight groups of four columns, with
/// unsigned codes below 2^kBits.
///
/// `dot<kFirst, kGroups>(input, sums)` gives, for each of one or two consecutive input blocks, the
/// sum of (code - kZero) * input over all the groups or over one half. Integer sums are exact, so
/// each version may take its own route.
namespace lockstep::kernels::LOCKSTEP_ISA {

constexpr int kGroupsInPart = 8;

template <int kFirst, int kGroups>
LOCKSTEP_INLINE Ints negated_sum(const InputBlock& input) {
  return splat(kGroups == kGroupsInPart ? input.negated_sum
                                        : input.negated_half_sums[kFirst / kGroups]);
}

LOCKSTEP_INLINE Ints input_group(const InputBlock& input, int group) {
  return splat(load<std::int32_t>(input.codes + 4 * group));
}

#if defined(__AVX512VNNI__)

template <int kBits, int kZero>
struct Codes {
  Words groups[kGroupsInPart];

  LOCKSTEP_INLINE void set(int group, Words codes) { groups[group] = codes; }

  template <int kFirst, int kGroups, std::size_t kRows>
  LOCKSTEP_INLINE void dot(const InputBlock* input, Ints (&sums)[kRows]) const {
    LOCKSTEP_UNROLL
    for (std::size_t row = 0; row < kRows; ++row) {
      auto sum = as<__m512i>(negated_sum<kFirst, kGroups>(input[row]) * kZero);
      LOCKSTEP_UNROLL
      for (int g = kFirst; g < kFirst + kGroups; ++g) {
        sum = _mm512_dpbusd_epi32(sum, as<__m512i>(groups[g]),
                                  as<__m512i>(input_group(input[row], g)));
      }
      sums[row] = as<Ints>(sum);
    }
  }
};

#elif defined(__ARM_FEATURE_DOTPROD)

template <int kBits, int kZero>
struct Codes {
  int8x16_t groups[kGroupsInPart];

  LOCKSTEP_INLINE void set(int group, Words codes) {
    groups[group] = as<int8x16_t>(vsubq_u8(as<uint8x16_t>(codes), vdupq_n_u8(kZero)));
  }

  template <int kFirst, int kGroups, std::size_t kRows>
  LOCKSTEP_INLINE void dot(const InputBlock* input, Ints (&sums)[kRows]) const {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    if constexpr (kRows == 2) {
      // smmla multiplies two inputs by two outputs over eight columns.
      Ints first_outputs{};
      Ints last_outputs{};
      LOCKSTEP_UNROLL
      for (int g = kFirst; g < kFirst + kGroups; g += 2) {
        const int8x16_t both =
            vcombine_s8(vld1_s8(input[0].codes + 4 * g), vld1_s8(input[1].codes + 4 * g));
        const auto a = as<int32x4_t>(groups[g]);
        const auto b = as<int32x4_t>(groups[g + 1]);
        first_outputs = vmmlaq_s32(first_outputs, both, as<int8x16_t>(vzip1q_s32(a, b)));
        last_outputs = vmmlaq_s32(last_outputs, both, as<int8x16_t>(vzip2q_s32(a, b)));
      }
      sums[0] = vcombine_s32(vget_low_s32(first_outputs), vget_low_s32(last_outputs));
      sums[1] = vcombine_s32(vget_high_s32(first_outputs), vget_high_s32(last_outputs));
      return;
    }
#endif
    LOCKSTEP_UNROLL
    for (std::size_t row = 0; row < kRows; ++row) {
      Ints sum{};
      LOCKSTEP_UNROLL
      for (int g = kFirst; g < kFirst + kGroups; g += 4) {
        const int8x16_t four_groups = vld1q_s8(input[row].codes + 4 * g);
        sum = vdotq_laneq_s32(sum, groups[g], four_groups, 0);
        sum = vdotq_laneq_s32(sum, groups[g + 1], four_groups, 1);
        sum = vdotq_laneq_s32(sum, groups[g + 2], four_groups, 2);
        sum = vdotq_laneq_s32(sum, groups[g + 3], four_groups, 3);
      }
      sums[row] = sum;
    }
  }
};

#else

// Products are added in 16 bits for as long as they cannot overflow. Two products of 8-bit codes
// already can, so those are taken as two 4-bit digits.
template <int kBits, int kZero>
struct Codes {
  static constexpr int kDigits = kBits == 8 ? 2 : 1;
  static constexpr int kGroupsIn16Bits = kBits == 6 ? 2 : kBits == 5 ? 4 : 8;

  Words digits[kDigits][kGroupsInPart];

  LOCKSTEP_INLINE void set(int group, Words codes) {
    digits[0][group] = kDigits == 2 ? codes & 0x0F0F0F0F : codes;
    if constexpr (kDigits == 2) digits[1][group] = codes >> 4 & 0x0F0F0F0F;
  }

  template <int kFirst, int kGroups, std::size_t kRows>
  LOCKSTEP_INLINE void dot(const InputBlock* input, Ints (&sums)[kRows]) const {
    constexpr int run = kGroups < kGroupsIn16Bits ? kGroups : kGroupsIn16Bits;
    LOCKSTEP_UNROLL
    for (std::size_t row = 0; row < kRows; ++row) {
      sums[row] = negated_sum<kFirst, kGroups>(input[row]) * kZero;
      LOCKSTEP_UNROLL
      for (int first = kFirst; first < kFirst + kGroups; first += run) {
        Shorts partial[kDigits] = {};
        LOCKSTEP_UNROLL
        for (int g = first; g < first + run; ++g) {
          const Ints group = input_group(input[row], g);
          partial[0] += multiply_pairs(digits[0][g], group);
          if constexpr (kDigits == 2) partial[1] += multiply_pairs(digits[1][g], group);
        }
        sums[row] += add_pairs(partial[0], 1);
        if constexpr (kDigits == 2) sums[row] += add_pairs(partial[1], 16);
      }
    }
  }
};

#endif

}  // namespace lockstep::kernels::LOCKSTEP_ISA
