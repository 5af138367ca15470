#include "engine/embedding/pooling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "kernels/elementary.h"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 6> kPoolingNames = {"none", "mean", "cls",
                                                           "last", "rank", "max"};

}  // namespace

Pooling parse_pooling(std::string_view name) {
  for (std::size_t i = 0; i < kPoolingNames.size(); ++i) {
    if (equal_ignoring_case(name, kPoolingNames[i])) return static_cast<Pooling>(i);
  }
  fail(ErrorKind::invalid_argument, "pooling is '{:.80}'; expected one of {}", name,
       fmt::join(kPoolingNames, ", "));
}

std::string_view pooling_name(Pooling pooling) {
  const auto index = static_cast<std::size_t>(pooling);
  if (index >= kPoolingNames.size()) {
    fail(ErrorKind::invalid_argument, "{} is not a pooling", static_cast<int>(pooling));
  }
  return kPoolingNames[index];
}

namespace engine {

TokenRange pooled_tokens(Pooling pooling, std::size_t tokens, std::size_t skipped) {
  if (pooling == Pooling::none) return {0, tokens};
  const std::size_t first = pooling == Pooling::last ? tokens - 1 : std::min(skipped, tokens - 1);
  return {first, pooling == Pooling::cls ? first + 1 : tokens};
}

void pool_state(Pooling pooling, std::span<const float> state, std::vector<float>& pooled) {
  if (pooled.empty() || pooling == Pooling::none) {
    pooled.insert(pooled.end(), state.begin(), state.end());
  } else if (pooling == Pooling::mean) {
    for (std::size_t i = 0; i < state.size(); ++i) pooled[i] += state[i];
  } else {
    for (std::size_t i = 0; i < state.size(); ++i) {
      if (state[i] > pooled[i] || std::isnan(state[i])) pooled[i] = state[i];
    }
  }
}

void normalise_embedding(int norm, std::span<float> values) {
  constexpr double largest_integer = 32760;  // llama.cpp's, a little inside 16 bits
  double largest = 0;
  for (const float value : values) largest = std::max<double>(largest, std::abs(value));
  if (norm < 0 || largest == 0) return;
  double divisor = largest / largest_integer;
  if (norm > 0) {
    // Relative to the largest value, no power overflows.
    double sum = 0;
    for (const float value : values) {
      const double share = std::abs(value) / largest;
      sum += norm == 2 ? share * share : exact::pow(share, norm);
    }
    divisor = largest * (norm == 2 ? std::sqrt(sum) : exact::pow(sum, 1.0 / norm));
  }
  for (float& value : values) value = static_cast<float>(value / divisor);
}

}  // namespace engine
}  // namespace lockstep
