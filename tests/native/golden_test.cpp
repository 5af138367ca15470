// Runs the checks of src/golden, which hold the bits that are the same on every machine.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cfenv>

#include "base/error.h"
#include "base/float_mode.h"
#include "golden/check.h"

namespace lockstep::golden {
namespace {

using Names = std::vector<std::string>;

void expect_golden(const std::vector<Check>& checks) {
  for (const IsaSelftest& isa : run_checks(checks, kernels::available_kernels()).instruction_sets) {
    EXPECT_EQ(isa.failures, Names()) << isa.isa;
  }
}

TEST(GoldenLogits, AreThoseOfThisArithmeticVersion) {
  EXPECT_EQ(kernels::kArithmeticVersion, 1);
  expect_golden(model_checks(Reading::plain));
}

TEST(GoldenNumbers, AreThoseOfThisArithmeticVersion) { expect_golden(number_checks()); }

TEST(GoldenNumbers, DoNotDependOnTheHostsRounding) {
  const FloatMode restore;
  ASSERT_EQ(std::fesetround(FE_UPWARD), 0);
  expect_golden(number_checks());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
}

const kernels::Kernels& best() { return kernels::find_kernels(""); }

/// The checks that fail with these kernels, of the quick ones. All must pass beside them with the
/// right kernels.
Names failed_checks(const kernels::Kernels& wrong) {
  std::vector<Check> checks = number_checks();
  checks.push_back(model_checks(Reading::varied).front());
  const kernels::Kernels* const both[] = {&wrong, &best()};
  const Selftest result = run_checks(checks, both);
  EXPECT_EQ(result.instruction_sets[1].failures, Names());
  Names names = result.instruction_sets[0].failures;
  for (std::string& name : names) name.erase(name.find(':'));
  return names;
}

TEST(GoldenChecks, NoticeTheLastBitOfOneTypesProductOfOneRow) {
  kernels::Kernels wrong = best();
  wrong.multiply_quantised = [](formats::TensorType type, const std::byte* panel,
                                std::size_t columns, const kernels::InputBlock* input,
                                std::size_t rows, float* tile) {
    best().multiply_quantised(type, panel, columns, input, rows, tile);
    if (type != formats::TensorType::iq2_xs || rows != 1) return;
    tile[5] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(tile[5]) ^ 1U);
  };
  EXPECT_EQ(failed_checks(wrong), Names{"products of every weight type"});
}

TEST(GoldenChecks, NoticeAKernelThatRoundsTheWrongWay) {
  kernels::Kernels wrong = best();
  wrong.finish_partial = [](const float* partial, std::size_t size, float* out) {
    const FloatMode restore;
    std::fesetround(FE_TOWARDZERO);
    best().finish_partial(partial, size, out);
  };
  EXPECT_EQ(failed_checks(wrong), Names{"each KV type"});
}

TEST(GoldenChecks, ReportAnErrorAsAFailureAndGoOn) {
  const auto broken = []() -> std::uint64_t { fail(ErrorKind::unsupported, "no Unicode"); };
  const Check checks[] = {check_without_kernels("first", 0, broken),
                          check_without_kernels("second", 7, [] { return 8U; })};
  for (const IsaSelftest& isa : run_checks(checks, kernels::available_kernels()).instruction_sets) {
    EXPECT_EQ(isa.failures, (Names{"first: no Unicode", "second: the hash is 8; expected 7"}));
  }
}

}  // namespace
}  // namespace lockstep::golden
