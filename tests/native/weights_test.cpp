// The placement of weights on memory nodes.

#include "runners/cpu/weights.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

namespace lockstep::cpu {
namespace {

TEST(Weights, ALargeMatrixIsCutAmongTheNodesAndSmallOnesGoRound) {
  const Memory memory(14 * kHugePageBytes);
  const bool is_odd = reinterpret_cast<std::uintptr_t>(memory.data()) / kHugePageBytes % 2 == 1;
  std::byte* start = memory.data() + (is_odd ? kHugePageBytes : 0);
  std::deque<Matrix> matrices;
  std::byte* end = start;
  for (const std::size_t half_pages : {3, 0, 5, 16, 1}) {
    matrices.push_back(
        {.rows = half_pages * kernels::kPanelRows, .panel_bytes = kHugePageBytes / 2, .data = end});
    end += half_pages * kHugePageBytes / 2;
  }
  const auto numbers = [&](std::byte* from) {
    std::vector<std::size_t> found;
    for (const std::byte* page : pages_by_node({from, end}, matrices, 2)) {
      found.push_back((page - start) / kHugePageBytes);
    }
    return found;
  };
  // Pages 4 to 11 are the large matrix.
  EXPECT_EQ(numbers(start), (std::vector<std::size_t>{0, 2, 4, 5, 6, 7, 12, 1, 3, 8, 9, 10, 11}));
  EXPECT_EQ(numbers(start + 6 * kHugePageBytes + 1),
            (std::vector<std::size_t>{7, 12, 8, 9, 10, 11}));
}

}  // namespace
}  // namespace lockstep::cpu
