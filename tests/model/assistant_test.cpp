// What is particular to Gemma 4's assistant. drafter_test.cpp holds its logits to transformers.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "formats/transform.h"
#include "model/drafters/drafter_file.h"
#include "model/tiny_model.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

constexpr const char* kAssistantFolder = "drafters/gemma4.assistant-centroids";

model::ModelFile open_assistant(std::string_view quant = "none") {
  return model::open_model_file(fixture(kAssistantFolder), quant);
}

std::shared_ptr<const model::TrainedDrafter> assistant_of(const TinyModel& target,
                                                          const model::ModelFile& file) {
  return model::describe_drafter(file, model::describe(target.open()), "the tiny model");
}

TEST(Assistant, KeepsItsCentroidsInAGgufFile) {
  const TinyModel target("gemma4");
  const model::ModelFile file = open_assistant();
  EXPECT_EQ(model::drafter_kind(file.metadata), "Gemma 4 assistant");
  formats::write_gguf(target / "assistant.gguf", file.metadata, file.tensors);
  const auto drafter = assistant_of(target, model::open_model_file(target / "assistant.gguf"));
  EXPECT_EQ(drafter->tokens, assistant_of(target, file)->tokens);
  EXPECT_EQ(std::get<model::Assistant>(drafter->kind).active_centroids, 3);
}

TEST(Assistant, KeepsItsOrderOfTokensWhenItIsQuantised) {
  const TinyModel target("gemma4");
  const std::vector<Token> tokens = assistant_of(target, open_assistant())->tokens;
  EXPECT_EQ(tokens.size(), 280U);
  EXPECT_EQ(assistant_of(target, open_assistant("Q4_0"))->tokens, tokens);
}

TEST(Assistant, RefusesAnotherTargetByName) {
  const model::ModelFile file = open_assistant();
  const auto refuses = [&](const model::Blueprint& target, std::string_view difference) {
    return fails_with([&] { model::describe_drafter(file, target, "the other model"); },
                      ErrorKind::invalid_argument,
                      {"assistant-centroids", "the other model", difference});
  };
  EXPECT_TRUE(refuses(model::describe(TinyModel("gemma3").open()), "is gemma4, not gemma3"));
  EXPECT_TRUE(refuses(model::describe(TinyModel("gemma4-unified").open()),
                      "key heads in sliding attention is 1, not 2"));

  const TinyModel folder("gemma4");
  const model::Blueprint right = model::describe(folder.open());
  model::Blueprint target = right;
  target.width = 96;
  EXPECT_TRUE(refuses(target, "width is 64, not 96"));
  const TempDir settings;
  std::filesystem::copy(fixture(kAssistantFolder) / "config.json", settings.path());
  model::check_drafter_settings(settings.path(), right, "the right model");
  EXPECT_TRUE(
      fails_with([&] { model::check_drafter_settings(settings.path(), target, "the other model"); },
                 ErrorKind::invalid_argument, {"width is 64, not 96"}));
  target = right;
  target.vocabulary_size = 300;
  EXPECT_TRUE(refuses(target, "vocabulary size is 280, not 300"));
  target = right;
  std::get<model::Attention>(target.blocks.front().body).head_size = 128;
  EXPECT_TRUE(refuses(target, "head size in sliding attention is 32, not 128"));
  target = right;
  target.blocks.resize(3);
  EXPECT_TRUE(refuses(target, "a layer of full attention"));
  folder.edit("config.json", R"("sliding_window": 16)", R"("sliding_window": 8)");
  EXPECT_TRUE(refuses(model::describe(folder.open()), "sliding window is 16, not 8"));
}

TEST(Assistant, RefusesAWindowThatLeavesItNothingToRead) {
  const TinyModel target("gemma4");
  target.edit("config.json", R"("sliding_window": 16)", R"("sliding_window": 1)");
  model::ModelFile file = open_assistant();
  file.metadata.set("gemma4-assistant.attention.sliding_window", 1U);
  EXPECT_TRUE(fails_with([&] { assistant_of(target, file); }, ErrorKind::invalid_argument,
                         {"a sliding window of 1"}));
}

TEST(Assistant, RefusesAnOrderThatIsNotOneOfAllTheTokens) {
  const TinyModel target("gemma4");
  for (const float wrong : {-1.0F, 280.0F, 0.5F, NAN, 7.0F}) {
    model::ModelFile file = open_assistant();
    for (formats::Tensor& tensor : file.tensors) {
      if (tensor.name != "masked_embd_ordering") continue;
      std::vector<float> ids = formats::to_floats(tensor);
      *std::ranges::find(ids, 8.0F) = wrong;
      tensor = formats::make_tensor(tensor.name, tensor.shape, ids);
    }
    EXPECT_TRUE(fails_with([&] { assistant_of(target, file); }, ErrorKind::invalid_file,
                           {"masked_embd_ordering", "each id below 280 once"}));
  }
}

}  // namespace
}  // namespace lockstep::testing
