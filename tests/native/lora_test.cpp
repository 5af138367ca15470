// LoRA adapters in the native runner. exactness_test.cpp mixes them under every schedule, and
// golden_test.cpp pins their bits.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "formats/transform.h"
#include "native/random_model.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

TEST(Adapters, ThatAreOffLeaveTheBitsAndTheIdentityOfTheBase) {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    RandomModel base(seed);
    const std::vector<Token> tokens = base.draw_tokens(6);
    const auto plain = base.make_runner();
    const auto adapted = RandomModel::with_adapters(seed).make_runner();
    const auto expected = plain_logit_bits(*plain, tokens);
    EXPECT_EQ(plain_logit_bits(*adapted, tokens), expected);
    EXPECT_EQ(plain_logit_bits(*adapted, tokens, {{0, 0}, {2, 0}}), expected);
    EXPECT_NE(plain_logit_bits(*adapted, tokens, {{0, 1}}), expected);
    EXPECT_EQ(adapted->identity(), plain->identity());
  }
}

// The head is the last product, so its delta can be held to b (a h) in doubles.
TEST(Adapters, AddTheirProductToWithinTheRoundingOfTheirType) {
  using formats::TensorType;
  const std::pair<TensorType, double> tolerances[] = {
      {TensorType::f32, 1e-5}, {TensorType::bf16, 2e-3}, {TensorType::q4_k, 2e-2}};
  for (const auto& [type, tolerance] : tolerances) {
    for (const std::size_t rank : {1, 5, 16, 32, 70}) {
      RandomModel model(rank, StateKind::attention, WeightTypes::any, type);
      const std::size_t width = model.blueprint.width;
      const std::size_t outputs = model.blueprint.vocabulary_size;
      const std::vector<float> a = model.draws.floats(rank * width, 0.1F);
      // A trained `b` may be far below the range of F16.
      const std::vector<float> b = model.draws.floats(outputs * rank, 1e-7F);
      model.blueprint.adapters = 1;
      model.blueprint.head.deltas = {{.a = formats::make_tensor("a", {rank, width}, a),
                                      .b = formats::make_tensor("b", {outputs, rank}, b),
                                      .scale = 4e7F}};
      const auto runner = model.make_runner();
      const Token token = 3;
      const LoraScale mix{0, -0.5F};
      const model::Feed feeds[] = {
          {.sequence = runner->create(), .tokens = {&token, 1}},
          {.sequence = runner->create(), .tokens = {&token, 1}, .adapters = {&mix, 1}}};
      const model::StepOutput output = runner->step(feeds);
      double largest = 0;
      double worst = 0;
      for (std::size_t row = 0; row < outputs; ++row) {
        double term = 0;
        for (std::size_t i = 0; i < rank * width; ++i) {
          term += -2e7 * b[row * rank + i / width] * a[i] * output.hidden(1)[i % width];
        }
        largest = std::max(largest, std::abs(term));
        worst = std::max(worst, std::abs(output.logits(1)[row] - output.logits(0)[row] - term));
      }
      EXPECT_LT(worst, tolerance * (rank == 1 ? 5 : 1) * largest) << rank;
    }
  }
}

TEST(Adapters, CountInTheFootprint) {
  const RandomModel adapted = RandomModel::with_adapters(1);
  const cpu::NativeFootprint with = cpu::native_footprint(adapted.blueprint, {});
  const cpu::NativeFootprint without = cpu::native_footprint(RandomModel(1).blueprint, {});
  EXPECT_GT(with.weights, without.weights);
  EXPECT_GT(with.scratch, without.scratch);
}

TEST(Adapters, ThatAreUnknownOrRepeatedAreRefused) {
  const auto runner = RandomModel::with_adapters(1).make_runner();
  const Token token = 1;
  using Mix = std::vector<LoraScale>;
  for (const Mix& mix : {Mix{{-1, 1}}, Mix{{RandomModel::kAdapters, 1}}, Mix{{0, 1}, {0, 2}}}) {
    EXPECT_TRUE(fails_with(
        [&] {
          plain_logit_bits(*runner, {&token, 1}, mix);
        },
        ErrorKind::invalid_argument, {"adapter"}));
  }
}

}  // namespace
}  // namespace lockstep::testing
