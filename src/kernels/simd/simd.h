// What every instruction set builds from its primitives in the same way.
#pragma once

#if defined(__AVX512F__)
#include "kernels/simd/avx512.h"
#elif defined(__AVX2__)
#include "kernels/simd/avx2.h"
#elif defined(__ARM_FEATURE_DOTPROD)
#include "kernels/simd/neon.h"
#else
#include "kernels/simd/portable.h"
#endif

namespace lockstep::kernels::LOCKSTEP_ISA {

constexpr float kInfinity = __builtin_inff();

/// Adding this to a float below 2^22 leaves its nearest integer, ties to even, in the low bits.
constexpr float kRoundingShift = 0x1.8p23F;
constexpr std::int32_t kRoundingShiftBits = 0x4B400000;

LOCKSTEP_INLINE Ints lane_indexes() {
  static constexpr std::int32_t indexes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(indexes);
}

/// Starts reading a cache line that will be wanted in a microsecond or so. Any address is safe.
LOCKSTEP_INLINE void prefetch(const std::byte* base, std::size_t offset) {
  __builtin_prefetch(base + offset, 0, 2);
}

/// One vector's worth of a row: all of it, or at the row's end the first `count` lanes.
struct Stretch {
  std::size_t at;
  std::size_t count;

  LOCKSTEP_INLINE Floats read(const float* row, float padding = 0) const {
    Floats x = splat(padding);
    std::memcpy(&x, row + at, count * sizeof(float));
    return x;
  }
  LOCKSTEP_INLINE void write(float* row, Floats x) const {
    std::memcpy(row + at, &x, count * sizeof(float));
  }
  LOCKSTEP_INLINE Floats zero_padding(Floats x) const {
    return count == kLanes ? x : lane_indexes() < static_cast<std::int32_t>(count) ? x : Floats{};
  }
};

/// Calls `visit(Stretch)` along a row.
template <class Visit>
LOCKSTEP_INLINE void for_each_stretch(std::size_t count, Visit visit) {
  std::size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) visit(Stretch{at, kLanes});
  if (at < count) visit(Stretch{at, count - at});
}

/// The sum of `term(Stretch)` along a row, in the one order that all widths share: element `i`
/// joins virtual lane `i % 16`, and the 16 lanes are then folded in halves.
template <class Term>
LOCKSTEP_INLINE float ordered_sum(std::size_t count, Term term) {
  constexpr std::size_t vectors = 16 / kLanes;
  Floats sums[vectors] = {};
  std::size_t at = 0;
  for (; at + 16 <= count; at += 16) {
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < vectors; ++v) sums[v] += term(Stretch{at + v * kLanes, kLanes});
  }
  float lanes[16];
  std::memcpy(lanes, sums, sizeof lanes);
  for (std::size_t lane = 0; at < count; at += kLanes, lane += kLanes) {
    const Stretch rest{at, count - at < kLanes ? count - at : kLanes};
    store(lanes + lane, load<Floats>(lanes + lane) + rest.zero_padding(term(rest)));
  }
  using Four = float __attribute__((vector_size(16)));
  const Four four = (load<Four>(lanes) + load<Four>(lanes + 8)) +
                    (load<Four>(lanes + 4) + load<Four>(lanes + 12));
  return (four[0] + four[2]) + (four[1] + four[3]);
}

/// e^x within 3 units in the last place, for x <= 88. Below -87 it is 0, so it is never denormal.
LOCKSTEP_INLINE Floats exp(Floats x) {
  const Floats shifted = fma(x, splat(1.44269504F), splat(kRoundingShift));
  const Floats n = shifted - kRoundingShift;
  const Floats r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), x));
  // A least-maximum-error fit of e^r for |r| <= ln(2) / 2.
  Floats sum = fma(r, splat(0.00829022937F), splat(0.0418983921F));
  sum = fma(r, sum, splat(0.166676402F));
  sum = fma(r, sum, splat(0.499991447F));
  sum = fma(r, sum, splat(0.999999702F));
  sum = fma(r, sum, splat(1.0F));
  const auto power = as<Floats>((as<Words>(shifted) << 23) + 0x3F800000);
  return x < -87.0F ? Floats{} : sum * power;
}

/// x / (1 + e^-z), the shape of the sigmoid, SiLU and GELU alike.
LOCKSTEP_INLINE Floats times_sigmoid(Floats x, Floats z) {
  return x / (1.0F + exp(min(splat(80.0F), -z)));
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
