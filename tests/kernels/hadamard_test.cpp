#include "kernels/hadamard.h"

#include <bit>
#include <cmath>

#include "kernels/every_isa.h"

namespace lockstep::kernels {
namespace {

TEST(Hadamard, IsSylvestersMatrixTimesFixedSignsOnEachSpan) {
  constexpr std::uint64_t kSigns = 0x243F6A8885A308D3;
  testing::Draws draws(1);
  const std::vector<float> before = draws.floats(256 + 64 + 32);
  std::vector<float> x = before;
  hadamard(x.data(), x.size());
  std::size_t start = 0;
  for (const std::size_t span : {256, 64, 32}) {
    for (std::size_t row = 0; row < span; ++row) {
      double sum = 0;
      for (std::size_t i = 0; i < span; ++i) {
        const bool negated = (std::popcount(row & i) + (kSigns >> i % 64)) % 2 == 1;
        sum += negated ? -before[start + i] : before[start + i];
      }
      ASSERT_NEAR(x[start + row], sum / std::sqrt(span), 1e-5) << start + row;
    }
    start += span;
  }
  undo_hadamard(x.data(), x.size());
  for (std::size_t i = 0; i < x.size(); ++i) ASSERT_NEAR(x[i], before[i], 1e-5) << i;
}

}  // namespace
}  // namespace lockstep::kernels
