#pragma once

#include <gtest/gtest.h>

#include "kernels/kernels.h"
#include "support/random_weights.h"

namespace lockstep::kernels {

/// Runs `compute(kernels)` on every instruction set, expects the same bits, and returns them.
template <class Compute>
std::vector<float> on_every_isa(const Compute& compute) {
  std::vector<float> expected = compute(find_kernels("portable"));
  for (const Kernels* kernels : available_kernels()) {
    EXPECT_EQ(testing::bits_of(compute(*kernels)), testing::bits_of(expected)) << kernels->name;
  }
  return expected;
}

}  // namespace lockstep::kernels
