#include <array>
#include <cmath>

#include "kernels/every_isa.h"

namespace lockstep::kernels {
namespace {

TEST(Recurrence, ConvolutionAgreesWithPlainArithmetic) {
  constexpr std::size_t channels = 37;
  constexpr std::size_t taps = 4;
  testing::Draws draws(1);
  const std::vector<float> weights = draws.floats(taps * channels);
  const std::vector<float> x = draws.floats(9 * channels);
  const std::vector<float> out = on_every_isa([&](const Kernels& kernels) {
    std::vector<float> history((taps - 1) * channels);
    std::vector<float> rows = x;
    for (std::size_t at = 0; at < rows.size(); at += channels) {
      kernels.convolve({weights.data(), taps, channels}, &rows[at], channels, history.data(),
                       &rows[at]);
    }
    return rows;
  });
  for (std::size_t i = 0; i < x.size(); ++i) {
    double sum = 0;
    for (std::size_t age = 0; age < taps && age * channels <= i; ++age) {
      sum += x[i - age * channels] * weights[(taps - 1 - age) * channels + i % channels];
    }
    ASSERT_NEAR(out[i], sum, 1e-6) << i;
  }
}

TEST(Recurrence, DeltaRuleAgreesWithPlainArithmetic) {
  constexpr std::size_t count = 7;
  constexpr std::size_t key_size = 21;
  constexpr std::size_t value_size = 3 * kPanelRows;
  constexpr float decay = 0.9F;
  constexpr float strength = 0.6F;
  testing::Draws draws(2);
  const std::vector<float> queries = draws.floats(count * key_size);
  const std::vector<float> keys = draws.floats(count * key_size, 0.4F);
  const std::vector<float> values = draws.floats(count * value_size);
  const std::vector<float> out = on_every_isa([&](const Kernels& kernels) {
    std::vector<float> matrix(key_size * value_size);
    std::vector<float> results = values;
    std::array<DeltaToken, count> tokens{};
    for (std::size_t t = 0; t < count; ++t) {
      tokens[t] = {&queries[t * key_size], &keys[t * key_size], &results[t * value_size], decay,
                   strength};
    }
    kernels.apply_delta_rule(tokens.data(), 3, key_size, value_size, matrix.data());
    kernels.apply_delta_rule(&tokens[3], count - 3, key_size, value_size, matrix.data());
    return results;
  });
  for (std::size_t v = 0; v < value_size; ++v) {
    std::array<double, key_size> column{};
    for (std::size_t t = 0; t < count; ++t) {
      double error = values[t * value_size + v];
      for (std::size_t k = 0; k < key_size; ++k) {
        column[k] *= decay;
        error -= keys[t * key_size + k] * column[k];
      }
      double result = 0;
      for (std::size_t k = 0; k < key_size; ++k) {
        column[k] += keys[t * key_size + k] * strength * error;
        result += queries[t * key_size + k] * column[k];
      }
      ASSERT_NEAR(out[t * value_size + v], result, 1e-5) << "token " << t << ", value " << v;
    }
  }
}

TEST(Recurrence, SelectiveScanAgreesWithPlainArithmetic) {
  constexpr std::size_t count = kMaxScanTokens + 3;
  constexpr ScanHead head{
      .key_size = 21, .value_size = 3 * kScanStrip, .decay_rate = -0.7F, .skip = 0.6F};
  testing::Draws draws(3);
  const std::vector<float> queries = draws.floats(count * head.key_size, 0.2F);
  const std::vector<float> keys = draws.floats(count * head.key_size, 0.2F);
  const std::vector<float> values = draws.floats(count * head.value_size);
  std::vector<float> steps = draws.floats(count, 4);
  steps[5] = 0;
  steps[9] = -100;
  steps[20] = 100;  // which forgets everything
  const std::vector<float> out = on_every_isa([&](const Kernels& kernels) {
    std::vector<float> matrix(head.key_size * head.value_size);
    std::vector<float> results = values;
    std::array<ScanToken, count> tokens{};
    for (std::size_t t = 0; t < count; ++t) {
      tokens[t] = {&queries[t * head.key_size], &keys[t * head.key_size],
                   &results[t * head.value_size], steps[t]};
    }
    kernels.selective_scan(tokens.data(), 3, head, matrix.data());
    kernels.selective_scan(&tokens[3], count - 3, head, matrix.data());
    return results;
  });
  for (std::size_t v = 0; v < head.value_size; ++v) {
    std::array<double, head.key_size> column{};
    for (std::size_t t = 0; t < count; ++t) {
      const double step = std::log1p(std::exp(double{steps[t]}));
      const double value = values[t * head.value_size + v];
      double result = head.skip * value;
      for (std::size_t k = 0; k < head.key_size; ++k) {
        column[k] = column[k] * std::exp(head.decay_rate * step) +
                    keys[t * head.key_size + k] * step * value;
        result += queries[t * head.key_size + k] * column[k];
      }
      ASSERT_NEAR(out[t * head.value_size + v], result, 1e-5) << "token " << t << ", value " << v;
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels
