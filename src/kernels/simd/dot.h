// `Codes<kBits, kZero>` holds 32 columns of weights for kVectorsAtOnce vectors of outputs, in the
// form that the instruction set multiplies fastest. Each vector is set from eight groups of four
// columns, with unsigned codes below 2^kBits. kForOneRow says that they will be used only once.
//
// `dot<kFirst, kGroups>(input, sums)` gives, for each of a few consecutive input blocks, the sum
// of (code - kZero) * input over all the groups or over one half. Integer sums are exact, so each
// version may take its own route.
#pragma once

#include "kernels/layout.h"
#include "kernels/simd/simd.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

constexpr int kGroupsInPart = 8;

/// With 32 registers, two vectors of outputs share each broadcast input.
constexpr std::size_t kVectorsAtOnce = kRegisters / 16;

/// Calls `visit(row, vector)`.
template <std::size_t kRows, class Visit>
LOCKSTEP_INLINE void for_each_sum(Visit visit) {
  LOCKSTEP_UNROLL
  for (std::size_t i = 0; i < kRows * kVectorsAtOnce; ++i) {
    visit(i / kVectorsAtOnce, i % kVectorsAtOnce);
  }
}

template <int kFirst, int kGroups>
LOCKSTEP_INLINE Ints negated_sum(const InputBlock& input) {
  return pinned(splat(kGroups == kGroupsInPart ? input.negated_sum
                                               : input.negated_half_sums[kFirst / kGroups]));
}

LOCKSTEP_INLINE Ints input_group(const InputBlock& input, int group) {
  return splat(load<std::int32_t>(input.codes + 4 * group));
}

#if defined(__AVX512VNNI__)

template <int kBits, int kZero, bool kForOneRow = false>
struct Codes {
  Words groups[kVectorsAtOnce][kGroupsInPart];

  LOCKSTEP_INLINE void set(std::size_t v, int group, Words codes) { groups[v][group] = codes; }

  template <int kFirst, int kGroups, std::size_t kRows>
  LOCKSTEP_INLINE void dot(const InputBlock* input, Ints (&sums)[kRows][kVectorsAtOnce]) const {
    for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
      sums[row][v] = kZero == 0 ? Ints{} : negated_sum<kFirst, kGroups>(input[row]) * kZero;
    });
    LOCKSTEP_UNROLL
    for (int g = kFirst; g < kFirst + kGroups; ++g) {
      for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
        sums[row][v] = pinned(
            as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sums[row][v]), as<__m512i>(groups[v][g]),
                                         as<__m512i>(input_group(input[row], g)))));
      });
    }
  }
};

#elif defined(__ARM_FEATURE_DOTPROD)

/// The first or the second half of `a`, and then the same half of `b`.
LOCKSTEP_INLINE Ints zip_halves(Ints a, Ints b, int half) {
  return as<Ints>(half == 0 ? vzip1q_s64(as<int64x2_t>(a), as<int64x2_t>(b))
                            : vzip2q_s64(as<int64x2_t>(a), as<int64x2_t>(b)));
}

// Both operands are signed, so the zero point is taken off each code. For one row it is cheaper to
// start the sum from the zero point's share, if the codes fit as they are.
template <int kBits, int kZero, bool kForOneRow = false>
struct Codes {
  static constexpr int kZeroInSums = kForOneRow && kBits < 8 ? kZero : 0;

  int8x16_t groups[kVectorsAtOnce][kGroupsInPart];

  LOCKSTEP_INLINE void set(std::size_t v, int group, Words codes) {
    groups[v][group] =
        as<int8x16_t>(vsubq_u8(as<uint8x16_t>(codes), vdupq_n_u8(kZero - kZeroInSums)));
  }

  template <int kFirst, int kGroups, std::size_t kRows>
  LOCKSTEP_INLINE void dot(const InputBlock* input, Ints (&sums)[kRows][kVectorsAtOnce]) const {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    if constexpr (kRows % 2 == 0 && kZeroInSums == 0) {
      // smmla multiplies two inputs by two outputs over eight columns.
      return for_each_sum<kRows / 2>([&](std::size_t pair, std::size_t v) LOCKSTEP_LAMBDA {
        const std::size_t row = 2 * pair;
        Ints first_outputs{};
        Ints last_outputs{};
        LOCKSTEP_UNROLL
        for (int g = kFirst; g < kFirst + kGroups; g += 2) {
          const int at = g / 4 * 16;
          const auto both = as<int8x16_t>(zip_halves(
              load<Ints>(input[row].codes + at), load<Ints>(input[row + 1].codes + at), g / 2 % 2));
          const auto a = as<int32x4_t>(groups[v][g]);
          const auto b = as<int32x4_t>(groups[v][g + 1]);
          first_outputs = vmmlaq_s32(first_outputs, both, as<int8x16_t>(vzip1q_s32(a, b)));
          last_outputs = vmmlaq_s32(last_outputs, both, as<int8x16_t>(vzip2q_s32(a, b)));
        }
        sums[row][v] = zip_halves(first_outputs, last_outputs, 0);
        sums[row + 1][v] = zip_halves(first_outputs, last_outputs, 1);
      });
    }
#endif
    for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
      Ints sum = negated_sum<kFirst, kGroups>(input[row]) * kZeroInSums;
      LOCKSTEP_UNROLL
      for (int g = kFirst; g < kFirst + kGroups; g += 4) {
        const int8x16_t four_groups = vld1q_s8(input[row].codes + 4 * g);
        sum = vdotq_laneq_s32(sum, groups[v][g], four_groups, 0);
        sum = vdotq_laneq_s32(sum, groups[v][g + 1], four_groups, 1);
        sum = vdotq_laneq_s32(sum, groups[v][g + 2], four_groups, 2);
        sum = vdotq_laneq_s32(sum, groups[v][g + 3], four_groups, 3);
      }
      sums[row][v] = sum;
    });
  }
};

#else

// Products are added in 16 bits for as long as they cannot overflow. Two products of 8-bit codes
// already can, so those are taken as two 4-bit digits.
template <int kBits, int kZero, bool kForOneRow = false>
struct Codes {
  static constexpr int kDigits = kBits == 8 ? 2 : 1;
  static constexpr int kGroupsIn16Bits = kBits == 7 ? 1 : kBits == 6 ? 2 : kBits == 5 ? 4 : 8;
  static_assert(kGroupsIn16Bits * 2 * 127 * ((1 << kBits / kDigits) - 1) <= INT16_MAX);

  Words digits[kDigits][kVectorsAtOnce][kGroupsInPart];

  LOCKSTEP_INLINE void set(std::size_t v, int group, Words codes) {
    digits[0][v][group] = kDigits == 2 ? codes & 0x0F0F0F0F : codes;
    if constexpr (kDigits == 2) digits[1][v][group] = codes >> 4 & 0x0F0F0F0F;
  }

  template <int kFirst, int kGroups, std::size_t kRows>
  LOCKSTEP_INLINE void dot(const InputBlock* input, Ints (&sums)[kRows][kVectorsAtOnce]) const {
    constexpr int run = kGroups < kGroupsIn16Bits ? kGroups : kGroupsIn16Bits;
    LOCKSTEP_UNROLL
    for (int first = kFirst; first < kFirst + kGroups; first += run) {
      Shorts partial[kDigits][kRows][kVectorsAtOnce] = {};
      LOCKSTEP_UNROLL
      for (int g = first; g < first + run; ++g) {
        for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
          LOCKSTEP_UNROLL
          for (int digit = 0; digit < kDigits; ++digit) {
            Shorts& sum = partial[digit][row][v];
            sum = pinned(sum + multiply_pairs(digits[digit][v][g], input_group(input[row], g)));
          }
        });
      }
      for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
        Ints& sum = sums[row][v];
        if (first == kFirst)
          sum = kZero == 0 ? Ints{} : negated_sum<kFirst, kGroups>(input[row]) * kZero;
        sum += add_pairs(partial[0][row][v], 1);
        if constexpr (kDigits == 2) sum += add_pairs(partial[1][row][v], 16);
      });
    }
  }
};

#endif

}  // namespace lockstep::kernels::LOCKSTEP_ISA
