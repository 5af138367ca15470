#include "kernels/logits.h"

#include <algorithm>

#include "kernels/kernels.h"

namespace lockstep::kernels {
namespace {

const Kernels& fastest() { return *available_kernels().back(); }

// A float sum along a whole vocabulary would lose its small terms, so runs are added as doubles.
template <class SumOfRun>
double sum_of_runs(std::size_t count, SumOfRun sum_of_run) {
  constexpr std::size_t kRun = 2048;
  double sum = 0;
  for (std::size_t at = 0; at < count; at += kRun)
    sum += sum_of_run(at, std::min(kRun, count - at));
  return sum;
}

}  // namespace

float max_value(std::span<const float> values) {
  return fastest().max_value(values.data(), values.size());
}

float exp_sum(std::span<const float> values, float shift, float* out) {
  return static_cast<float>(sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    return fastest().exp_sum(&values[at], count, shift, out == nullptr ? nullptr : out + at);
  }));
}

std::size_t indexes_at_least(std::span<const float> values, float threshold, std::int32_t* out) {
  return fastest().indexes_at_least(values.data(), values.size(), threshold, out);
}

Moments moments(std::span<const float> values, float shift) {
  Moments total;
  total.count = sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    float sums[2];
    const std::size_t present = fastest().offset_sums(&values[at], count, shift, sums);
    total.sum += sums[0];
    total.squares += sums[1];
    return static_cast<double>(present);
  });
  return total;
}

double weighted_offset_sum(std::span<const float> values, float shift, const float* weights) {
  return sum_of_runs(values.size(), [&](std::size_t at, std::size_t count) {
    return fastest().weighted_offset_sum(&values[at], count, shift, weights + at);
  });
}

void divide(std::span<float> values, float divisor) {
  fastest().divide(values.data(), values.size(), divisor);
}

}  // namespace lockstep::kernels
