#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/elementary.h"
#include "kernels/every_isa.h"

namespace lockstep::kernels {
namespace {

constexpr std::size_t kLengths[] = {1, 3, 4, 8, 15, 16, 17, 31, 40, 100, 1024};

TEST(Elementary, AgreesWithTheCLibrary) {
  for (int i = -4000; i < 4000; ++i) {
    const double x = i * 0.0137;
    ASSERT_NEAR(exact::exp(x) / std::exp(x), 1, 1e-14);
    ASSERT_NEAR(exact::log(std::exp(x)), x, 1e-13);
    ASSERT_NEAR(exact::pow(1.75, x) / std::pow(1.75, x), 1, 1e-13);
    ASSERT_NEAR(exact::tanh(x / 8), std::tanh(x / 8), 1e-14);
    ASSERT_NEAR(exact::sin(x * 1e6), std::sin(x * 1e6), 1e-14);
    ASSERT_NEAR(exact::cos(x), std::cos(x), 1e-14);
  }
  EXPECT_EQ(exact::exp(-INFINITY), 0);
  EXPECT_EQ(exact::log(0), -INFINITY);
  EXPECT_EQ(exact::pow(0, 2), 0);
}

TEST(Rows, Activations) {
  std::vector<float> x = testing::Draws(1).floats(1001, 12);
  x.insert(x.end(), {-1e4, -90, 90, 1e4, 0});
  const auto check = [&](Function function, auto reference) {
    const std::vector<float> out = on_every_isa([&](const Kernels& kernels) {
      std::vector<float> values = x;
      kernels.activate(function, values.data(), nullptr, values.size(), values.data());
      return values;
    });
    for (std::size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(out[i], reference(x[i]), 3e-6) << x[i];
  };
  check(Function::sigmoid, [](double v) { return 1 / (1 + std::exp(-v)); });
  check(Function::silu, [](double v) { return v / (1 + std::exp(-v)); });
  check(Function::gelu, [](double v) { return v / 2 * (1 + std::erf(v / std::sqrt(2))); });
  check(Function::gelu_tanh, [](double v) {
    return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v)));
  });
}

TEST(Rows, TheSoftCapIsAScaledTanh) {
  testing::Draws draws(3);
  for (const std::size_t n : kLengths) {
    std::vector<float> x = draws.floats(n, 200);
    x[0] = -1e30F;
    const auto out = on_every_isa([&](const Kernels& kernels) {
      std::vector<float> values = x;
      kernels.soft_cap(30, n, values.data());
      return values;
    });
    for (std::size_t i = 0; i < n; ++i) ASSERT_NEAR(out[i], 30 * std::tanh(x[i] / 30.0), 2e-5);
  }
}

TEST(Rows, NormsOfEveryLength) {
  testing::Draws draws(2);
  for (const std::size_t n : kLengths) {
    for (const bool centre : {false, true}) {
      const auto x = draws.floats(n, 5);
      const auto weight = draws.floats(n);
      const auto bias = draws.floats(n);
      const auto out = on_every_isa([&](const Kernels& kernels) {
        std::vector<float> values(n);
        kernels.normalise(x.data(), n, centre, 1e-3F, weight.data(), bias.data(), values.data());
        return values;
      });
      const double mean = centre ? std::accumulate(x.begin(), x.end(), 0.0) / n : 0;
      double variance = 1e-3;
      for (const float value : x) variance += (value - mean) * (value - mean) / n;
      for (std::size_t i = 0; i < n; ++i) {
        ASSERT_NEAR(out[i], (x[i] - mean) / std::sqrt(variance) * weight[i] + bias[i], 1e-5);
      }
    }
  }
}

TEST(Rows, SoftmaxPassesOfEveryLength) {
  testing::Draws draws(3);
  for (const std::size_t n : kLengths) {
    auto x = draws.floats(n, 20);
    if (n > 2) x[1] = -INFINITY;
    const float largest = *std::max_element(x.begin(), x.end());
    const auto out = on_every_isa([&](const Kernels& kernels) {
      EXPECT_EQ(kernels.max_value(x.data(), n), largest);
      std::vector<std::int32_t> indexes(n);
      EXPECT_EQ(kernels.indexes_within(x.data(), n, largest, INFINITY, indexes.data()), 1U);
      EXPECT_EQ(x[indexes[0]], largest);
      std::vector<float> weights(n + 1);
      weights[n] = kernels.exp_sum(x.data(), n, largest, weights.data());
      return weights;
    });
    for (std::size_t i = 0; i < n; ++i)
      ASSERT_NEAR(out[i], std::exp(x[i] - largest), 4e-7 * out[i]);
    EXPECT_NEAR(out[n], std::accumulate(out.begin(), out.end() - 1, 0.0), 1e-6 * out[n]);
    x[n / 2] = NAN;
    for (const Kernels* kernels : available_kernels()) {
      EXPECT_TRUE(std::isnan(kernels->max_value(x.data(), n)));
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels
