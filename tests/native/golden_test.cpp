// These bits are the same on every machine. If a change is meant to move them, raise
// kArithmeticVersion, so that states cached by older builds are not used.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/hash.h"
#include "kernels/kernels.h"
#include "native/random_model.h"

namespace lockstep::testing {
namespace {

constexpr int kTwoSegments = 270;  // tokens

std::uint64_t hash_last_logits(RandomModel& model, const kernels::Kernels& kernels,
                               std::span<const Token> tokens, std::uint64_t hash = 0) {
  const auto runner = model.make_runner(std::string(kernels.name));
  const std::vector<LoraScale> mix = model.draw_mix();
  const model::Feed feed{.sequence = runner->create(), .tokens = tokens, .adapters = mix};
  const std::span<const float> logits = runner->step({&feed, 1}).logits(0);
  EXPECT_TRUE(std::ranges::all_of(logits, [](float x) { return std::isfinite(x); }));
  return hash_bytes(std::as_bytes(logits), hash);
}

struct GoldenModels {
  std::uint64_t seeds;
  std::uint64_t long_seeds = 0;  // the first ones read kTwoSegments tokens
  int tokens = 20;               // for the others
  StateKind kind = StateKind::any;
  std::function<void(RandomModel&)> change = [](RandomModel&) {};
  int adapters = 0;
};

void expect_golden(std::uint64_t golden, const GoldenModels& models) {
  for (const kernels::Kernels* kernels : kernels::available_kernels()) {
    std::uint64_t hash = 0;
    for (std::uint64_t seed = 0; seed < models.seeds; ++seed) {
      RandomModel model(seed, models.kind, WeightTypes::any, std::nullopt, models.adapters);
      models.change(model);
      const int length = seed < models.long_seeds ? kTwoSegments : models.tokens;
      hash = hash_last_logits(model, *kernels, model.draw_tokens(length), hash);
    }
    EXPECT_EQ(hash, golden) << kernels->name;
  }
}

TEST(GoldenLogits, AreThoseOfThisArithmeticVersion) {
  EXPECT_EQ(kernels::kArithmeticVersion, 1);
  expect_golden(12260706273841062567U, {.seeds = 16, .long_seeds = 3});
}

TEST(GoldenLogits, OfEachTypeThatSeedsDoNotDraw) {
  const std::map<std::string_view, std::uint64_t> golden = {
      {"IQ3_S", 6914693213303880978U},   {"IQ3_XXS", 5298801183999146569U},
      {"IQ2_S", 1503732771691930070U},   {"IQ2_XS", 12980495484803535229U},
      {"IQ2_XXS", 2234139392483857304U}, {"IQ1_M", 579791375169662277U},
      {"IQ1_S", 16216895057244559166U},  {"MXFP4", 7339054226324875935U},
      {"NVFP4", 14390082780082295919U},  {"TQ2_0", 10402736823852808370U},
      {"TQ1_0", 17398575074139813889U},  {"Q2_0", 5127167976446912431U},
      {"Q1_0", 1633841460747548199U},    {"F8_E4M3", 16871426036659225583U},
  };
  for (const formats::TypeInfo& info :
       std::span(formats::kTensorTypes).subspan(kDrawnTypes.size())) {
    ASSERT_TRUE(golden.contains(info.name)) << info.name;
    RandomModel model(static_cast<std::uint64_t>(info.type), StateKind::any, WeightTypes::any,
                      info.type);
    const std::vector<Token> tokens = model.draw_tokens(27);
    for (const kernels::Kernels* kernels : kernels::available_kernels()) {
      EXPECT_EQ(hash_last_logits(model, *kernels, tokens), golden.at(info.name))
          << info.name << " on " << kernels->name;
    }
  }
}

// The routing, sinks, value sizes and norms, shared keys, scales and the soft cap.
TEST(GoldenLogits, OfTheRarerFields) {
  expect_golden(899242089293063031U,
                {.seeds = 16, .long_seeds = 2, .change = &RandomModel::add_rare_fields});
}

TEST(GoldenLogits, OfStreamsAndTheRarerActivations) {
  const auto change = [](RandomModel& model) {
    model.add_streams();
    model.add_rare_activations();
  };
  expect_golden(17860374967058895527U, {.seeds = 5, .long_seeds = 1, .change = change});
}

TEST(GoldenLogits, OfMamba2) {
  expect_golden(7050945604894748683U,
                {.seeds = 6, .tokens = 39, .change = &RandomModel::add_mamba2});
}

TEST(GoldenLogits, OfLatentExpertsAndGatesByHead) {
  expect_golden(18437297239422831253U, {.seeds = 6, .change = &RandomModel::add_latent_experts});
}

TEST(GoldenLogits, OfLatentAttentionAndAGrowingScale) {
  const auto change = [](RandomModel& model) {
    model.keep_first_layer();
    model.add_latent_attention();
  };
  expect_golden(5371181350634277874U, {.seeds = 6, .long_seeds = 1, .change = change});
}

TEST(GoldenLogits, OfPerLayerInputsAndANetworkBesideExperts) {
  expect_golden(
      9593012226161142253U,
      {.seeds = 6, .kind = StateKind::window, .change = &RandomModel::add_per_layer_inputs});
}

TEST(GoldenLogits, OfAdapters) {
  expect_golden(12256784729011801075U, {.seeds = 6, .adapters = RandomModel::kAdapters});
}

}  // namespace
}  // namespace lockstep::testing
