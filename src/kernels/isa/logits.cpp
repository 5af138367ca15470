// The sampler's passes over a row of logits. kernels/logits.h describes each of them.

#include "kernels/isa/entries.h"
#include "kernels/simd/simd.h"
#include "kernels/split_mix.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

// Sums of the squares of such offsets stay finite.
constexpr float kLowestOffset = -1e15F;

// Appends the indexes of the stretch's lanes whose bits are set, and returns the new end. It may
// write past that end, but never further than appending every lane would.
LOCKSTEP_INLINE std::int32_t* append_indexes(Stretch s, unsigned lanes, std::int32_t* end) {
  using Four = std::int32_t __attribute__((vector_size(16)));
  static constexpr Four kSetBits[16] = {{},     {0},       {1},       {0, 1},     //
                                        {2},    {0, 2},    {1, 2},    {0, 1, 2},  //
                                        {3},    {0, 3},    {1, 3},    {0, 1, 3},  //
                                        {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
  constexpr std::uint64_t kBitCounts = 0x4332322132212110;  // of each nibble
  if (lanes == 0) return end;
  const auto start = static_cast<std::int32_t>(s.at);
  std::size_t lane = 0;
  LOCKSTEP_UNROLL
  for (; lane < kLanes; lane += 4) {
    if (lane + 4 > s.count) break;
    const unsigned nibble = lanes >> lane & 15;
    store(end, kSetBits[nibble] + (start + static_cast<std::int32_t>(lane)));
    end += kBitCounts >> 4 * nibble & 15;
  }
  for (; lane < s.count; ++lane) {
    if ((lanes >> lane & 1) != 0) *end++ = start + static_cast<std::int32_t>(lane);
  }
  return end;
}

float max_value(const float* values, std::size_t count) {
  Floats largest = splat(-kInfinity);
  Ints magnitudes{};  // a NaN's is above infinity's
  for_each_stretch(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    const Floats x = s.read(values, -kInfinity);
    largest = max(x, largest);
    const Ints magnitude = as<Ints>(x) & 0x7FFFFFFF;
    magnitudes = magnitude > magnitudes ? magnitude : magnitudes;
  });
  // Adding 0 turns -0 into +0, whichever of them this width met first.
  return max_lane(magnitudes) > 0x7F800000 ? __builtin_nanf("") : max_lane(largest) + 0.0F;
}

float exp_sum(const float* values, std::size_t count, float shift, float* out) {
  return ordered_sum(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    const Floats weights = exp(s.read(values) - shift);
    if (out != nullptr) s.write(out, weights);
    return weights;
  });
}

std::size_t indexes_within(const float* values, std::size_t count, float low, float high,
                           std::int32_t* out) {
  std::int32_t* end = out;
  for_each_stretch(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    const Floats x = s.read(values);
    end = append_indexes(s, lanes_at_least(x, splat(low)) & ~lanes_at_least(x, splat(high)), end);
  });
  return end - out;
}

std::size_t tally_at_least(const float* values, std::size_t count, float threshold,
                           const float* weights, float* weight) {
  Ints found{};
  *weight = ordered_sum(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    const Floats x = s.read(values, -kInfinity);
    found = x >= threshold ? found + 1 : found;
    return x >= threshold ? s.read(weights) : Floats{};
  });
  return sum_lanes(found);
}

std::size_t contenders(const float* values, const std::int32_t* ids, std::size_t count,
                       std::int32_t first_id, std::uint64_t key, float shift, float floor,
                       std::int32_t* out) {
  using Longs = std::uint64_t __attribute__((vector_size(kLanes * 8)));
  // The noise -ln(-ln u) is below -ln(1 - u), and the bits of a float, less those of 2^31, are a
  // lower bound on 2^23 times its log2 less 31. The margin covers rounding.
  constexpr float kNatsPerUnit = 0.6931472F / 0x1p23F;
  constexpr std::int32_t kBitsOfTwoTo31 = (127 + 31) << 23;
  constexpr float kMargin = 0.01F;
  std::int32_t* end = out;
  for_each_stretch(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    Ints id = lane_indexes() + (first_id + static_cast<std::int32_t>(s.at));
    if (ids != nullptr) std::memcpy(&id, ids + s.at, s.count * sizeof *ids);
    Longs bits = __builtin_convertvector(as<Words>(id), Longs);
    split_mix(key, bits);
    const Floats rest = to_floats(__builtin_convertvector(~bits >> 33, Ints));  // 2^31 (1 - u)
    const Floats noise_bound = to_floats(kBitsOfTwoTo31 - as<Ints>(rest)) * kNatsPerUnit;
    const Floats score_bound = s.read(values) - shift + noise_bound;
    end = append_indexes(s, lanes_at_least(score_bound, splat(floor - kMargin)), end);
  });
  return end - out;
}

std::size_t offset_sums(const float* values, std::size_t count, float shift, float* sums) {
  const auto offsets = [=](Floats x) LOCKSTEP_LAMBDA {
    return x > -kInfinity ? max(x - shift, splat(kLowestOffset)) : Floats{};
  };
  Ints present{};
  sums[0] = ordered_sum(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    const Floats x = s.read(values, -kInfinity);
    present -= x > -kInfinity;
    return offsets(x);
  });
  sums[1] = ordered_sum(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    const Floats x = offsets(s.read(values));
    return x * x;
  });
  return sum_lanes(present);
}

float weighted_offset_sum(const float* values, std::size_t count, float shift,
                          const float* weights) {
  return ordered_sum(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    return s.read(weights) * max(s.read(values) - shift, splat(kLowestOffset));
  });
}

void divide(float* values, std::size_t count, float divisor) {
  for_each_stretch(count,
                   [=](Stretch s) LOCKSTEP_LAMBDA { s.write(values, s.read(values) / divisor); });
}

void closeness(float* values, std::size_t count, float shift, float centre) {
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    s.write(values, as<Floats>(as<Words>(s.read(values) - shift - centre) | 0x80000000));
  });
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
