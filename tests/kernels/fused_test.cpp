// The portable set computes a fused multiply-add without the instruction. add_scaled() is one.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "kernels/every_isa.h"

namespace lockstep::kernels {
namespace {

/// The bits of each a * b + c. All NaNs count as one, since processors differ on their bits.
std::vector<std::uint32_t> fused_bits(const Kernels& kernels, const std::vector<float>& a, float b,
                                      std::vector<float> c) {
  kernels.add_scaled(a.data(), b, a.size(), c.data());
  std::vector<std::uint32_t> bits;
  for (const float x : c) bits.push_back(std::isnan(x) ? ~0U : std::bit_cast<std::uint32_t>(x));
  return bits;
}

TEST(FusedMultiplyAdd, RoundsOnce) {
  constexpr float inf = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float most = std::numeric_limits<float>::max();
  const struct {
    float a, b, c, result;
  } cases[] = {// A double would round each of these sums to halfway between two floats.
               {0x1.001p0F, 0x1.001p0F, 0x1p-80F, 0x1.002002p0F},
               {0x1.001p0F, 0x1.003p0F, -0x1p-80F, 0x1.004002p0F},
               {0x1.000002p0F, 0x1.fffffcp-25F, 0x1.000002p0F, 0x1.000002p0F},
               {0x1.000002p-75F, 0x1.fffffcp-76F, 0x1.000004p-127F, 0x1.000004p-127F},
               {0x1.000002p52F, 0x1.fffffcp50F, most, most},
               // These are true ties.
               {0x1.001p0F, 0x1.001p0F, 0, 0x1.002p0F},
               {0x1p-75F, 0x1p-75F, 0x1p-149F, 0x1p-148F},
               {0x1p52F, 0x1p51F, most, inf},
               // A product past a float's range counts in full.
               {most, 2, -most, most},
               {-0x1p-149F, 0x1p-149F, 0, -0.0F},
               {0x1.000002p0F, 0x1.000002p0F, -0x1.000004p0F, 0x1p-46F},
               {1, 1, -1, 0},
               {-0.0F, 1, -0.0F, -0.0F},
               {most, most, -inf, -inf},
               {inf, 1, 1, inf},
               {inf, 0, 1, nan},
               {inf, 1, -inf, nan},
               {1, 1, nan, nan}};
  for (const Kernels* kernels : available_kernels()) {
    for (const auto& [a, b, c, result] : cases) {
      const std::uint32_t bits = std::isnan(result) ? ~0U : std::bit_cast<std::uint32_t>(result);
      EXPECT_EQ(fused_bits(*kernels, std::vector(5, a), b, std::vector(5, c)), std::vector(5, bits))
          << kernels->name << ": " << a << " * " << b << " + " << c;
    }
  }
}

TEST(FusedMultiplyAdd, AgreesWithTheInstructionNearTiesAndLimits) {
  const Kernels& portable = find_kernels("portable");
  const Kernels& best = *available_kernels().back();
  if (&best == &portable) GTEST_SKIP() << "this processor has only the portable set";
  std::mt19937 random(5);
  // A fraction that is one run of ones, or of zeros, makes sums that are nearly ties.
  const auto draw = [&](int exponent) {
    const std::uint32_t from = (1U << random() % 24) - 1;
    const std::uint32_t run = from ^ ((1U << random() % 24) - 1);
    const std::uint32_t forms[] = {run, ~run, run | 1, static_cast<std::uint32_t>(random())};
    const std::uint32_t fraction = forms[random() % 4] & 0x7FFFFF;
    const std::uint32_t sign = random() % 2;
    return std::bit_cast<float>(sign << 31 | std::clamp(exponent + 127, 0, 255) << 23 | fraction);
  };
  const auto within = [&](int most) { return static_cast<int>(random() % (2 * most + 1)) - most; };
  int rounded_twice = 0;
  std::vector<float> a(100), c(100);
  for (int round = 0; round < 2000; ++round) {
    const int b_exponent = within(128);
    const float b = draw(b_exponent);
    for (std::size_t i = 0; i < a.size(); ++i) {
      const int exponent = within(160);
      a[i] = draw(exponent - b_exponent);
      c[i] = draw(exponent + within(70));
    }
    const std::vector<std::uint32_t> expected = fused_bits(best, a, b, c);
    ASSERT_EQ(fused_bits(portable, a, b, c), expected) << "round " << round;
    for (std::size_t i = 0; i < a.size(); ++i) {
      const auto twice = static_cast<float>(double{a[i]} * b + c[i]);
      if (std::isfinite(twice) && twice != std::bit_cast<float>(expected[i])) ++rounded_twice;
    }
  }
  EXPECT_GT(rounded_twice, 100);
}

}  // namespace
}  // namespace lockstep::kernels
