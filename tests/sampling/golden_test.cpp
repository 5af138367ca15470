// One hash of what every kind of sampler picks from fixed logits. It is the same on every
// instruction set, x86 and ARM alike, and in every release.

#include <gtest/gtest.h>

#include "golden/check.h"

namespace lockstep::golden {
namespace {

TEST(GoldenTokens, AreThoseOfThisArithmeticVersion) {
  const Check check = sampler_check();
  const Selftest result = run_checks({&check, 1}, kernels::available_kernels());
  EXPECT_EQ(result.arithmetic_version, 1);
  for (const IsaSelftest& isa : result.instruction_sets) {
    EXPECT_EQ(isa.failures, std::vector<std::string>()) << isa.isa;
  }
}

}  // namespace
}  // namespace lockstep::golden
