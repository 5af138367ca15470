#include "kernels/logits.h"

#include <algorithm>

#include "kernels/kernels.h"

namespace lockstep::kernels {
namespace {

// A float sum along a whole vocabulary would lose its small terms, so runs are added as doubles.
template <class SumOfRun>
double sum_of_runs(std::size_t count, SumOfRun sum_of_run) {
  constexpr std::size_t kRun = 2048;
  double sum = 0;
  for (std::size_t at = 0; at < count; at += kRun) {
    sum += sum_of_run(at, std::min(kRun, count - at));
  }
  return sum;
}

}  // namespace

const Kernels& fastest_kernels() { return *available_kernels().back(); }

float max_value(std::span<const float> values, const Kernels& isa) {
  return isa.max_value(values.data(), values.size());
}

float exp_sum(std::span<const float> values, float shift, float* out, const Kernels& isa) {
  return static_cast<float>(sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    return isa.exp_sum(&values[at], count, shift, out == nullptr ? nullptr : out + at);
  }));
}

std::size_t indexes_within(std::span<const float> values, float low, float high, std::int32_t* out,
                           const Kernels& isa) {
  return isa.indexes_within(values.data(), values.size(), low, high, out);
}

Tally tally_at_least(std::span<const float> values, float threshold, const float* weights,
                     const Kernels& isa) {
  Tally total;
  total.weight = sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    float weight = 0;
    total.count += isa.tally_at_least(&values[at], count, threshold, weights + at, &weight);
    return weight;
  });
  return total;
}

std::size_t contenders(std::span<const float> values, const std::int32_t* ids,
                       std::int32_t first_id, std::uint64_t key, float shift, float floor,
                       std::int32_t* out, const Kernels& isa) {
  return isa.contenders(values.data(), ids, values.size(), first_id, key, shift, floor, out);
}

Moments moments(std::span<const float> values, float shift, const Kernels& isa) {
  Moments total;
  total.count = sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    float sums[2];
    const std::size_t present = isa.offset_sums(&values[at], count, shift, sums);
    total.sum += sums[0];
    total.squares += sums[1];
    return static_cast<double>(present);
  });
  return total;
}

double weighted_offset_sum(std::span<const float> values, float shift, const float* weights,
                           const Kernels& isa) {
  return sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    return isa.weighted_offset_sum(&values[at], count, shift, weights + at);
  });
}

void divide(std::span<float> values, float divisor, const Kernels& isa) {
  isa.divide(values.data(), values.size(), divisor);
}

void closeness(std::span<float> values, float shift, float centre, const Kernels& isa) {
  isa.closeness(values.data(), values.size(), shift, centre);
}

}  // namespace lockstep::kernels
