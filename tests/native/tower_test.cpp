// The towers of projectors. Their values are held to transformers by the Python tests.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "golden/random_tower.h"

namespace lockstep::golden {
namespace {

class ExactnessOfTowers : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfTowers, AnyPiecesAndThreadsGiveTheBitsOfOnePiece) {
  Draws draws(GetParam());
  const RandomTower tower(GetParam(), GetParam() % 4 == 0 ? 300 : draws.between(4, 140));
  const std::vector<float> plain = tower.encode(kernels::find_kernels(""), 1, std::size_t{1} << 40);
  ASSERT_TRUE(std::ranges::all_of(plain, [](float value) { return std::isfinite(value); }));
  ASSERT_NE(std::ranges::min(plain), std::ranges::max(plain));
  for (const kernels::Kernels* isa : kernels::available_kernels()) {
    const int threads = draws.between(1, 3);
    const std::vector<float> varied =
        tower.encode(*isa, threads, std::size_t{1} << draws.between(0, 24));
    ASSERT_EQ(varied.size(), plain.size());
    EXPECT_EQ(std::memcmp(varied.data(), plain.data(), plain.size() * sizeof(float)), 0)
        << isa->name;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfTowers, ::testing::Range(0, 12));

}  // namespace
}  // namespace lockstep::golden
