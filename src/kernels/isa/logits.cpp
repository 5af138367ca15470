#include "kernels/isa/entries.h"
#include "kernels/simd/simd.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

// Sums of the squares of such offsets stay finite.
constexpr float kLowestOffset = -1e15F;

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

std::size_t indexes_at_least(const float* values, std::size_t count, float threshold,
                             std::int32_t* out) {
  std::size_t found = 0;
  for_each_stretch(count, [&](Stretch s) LOCKSTEP_LAMBDA {
    unsigned lanes = lanes_at_least(s.read(values, __builtin_nanf("")), splat(threshold));
    if (lanes == (1U << kLanes) - 1) {
      store(out + found, lane_indexes() + static_cast<std::int32_t>(s.at));
      found += kLanes;
      return;
    }
    for (; lanes != 0; lanes &= lanes - 1) {
      out[found++] = static_cast<std::int32_t>(s.at) + __builtin_ctz(lanes);
    }
  });
  return found;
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

}  // namespace lockstep::kernels::LOCKSTEP_ISA
