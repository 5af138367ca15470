#include "kernels/logits.h"

#include "kernels/kernels.h"

namespace lockstep::kernels {
namespace {

const Kernels& fastest() { return *available_kernels().back(); }

}  // namespace

float max_value(std::span<const float> values) {
  return fastest().max_value(values.data(), values.size());
}

float exp_sum(std::span<const float> values, float shift, float* out) {
  return fastest().exp_sum(values.data(), values.size(), shift, out);
}

std::size_t indexes_at_least(std::span<const float> values, float threshold, std::int32_t* out) {
  return fastest().indexes_at_least(values.data(), values.size(), threshold, out);
}

}  // namespace lockstep::kernels
