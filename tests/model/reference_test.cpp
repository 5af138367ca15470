// Holds every architecture to transformers. The scripts in scripts/fixtures write the references.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "formats/safetensors.h"
#include "formats/transform.h"
#include "model/tiny_model.h"
#include "runners/cpu/native_runner.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

using model::Feed;

// Logits are about 1 in size. Nearly all of the difference is the F16 of the KV cache.
constexpr float kTolerance = 0.01F;

struct Reference {
  explicit Reference(const std::string& file) {
    for (const formats::Tensor& tensor : formats::read_safetensors(fixture(file)).tensors) {
      const std::vector<float> values = formats::to_floats(tensor);
      if (tensor.name == "tokens") tokens.assign(values.begin(), values.end());
      if (tensor.name == "positions") positions.assign(values.begin(), values.end());
      if (tensor.name == "logits") logits = values;
    }
  }

  std::vector<Token> tokens;
  std::vector<std::size_t> positions;
  std::vector<float> logits;  // [positions, vocabulary]
};

std::unique_ptr<model::Runner> runner_of(const model::ModelFile& file) {
  return cpu::make_native_runner(model::describe(file), {.max_step_outputs = 128},
                                 std::make_shared<ThreadPool>(1));
}

model::ModelFile through_gguf(const model::ModelFile& file, const TempDir& folder) {
  formats::write_gguf(folder / "model.gguf", file.metadata, file.tensors);
  return model::open_model_file(folder / "model.gguf");
}

void append(std::vector<float>& all, std::span<const float> row) {
  all.insert(all.end(), row.begin(), row.end());
}

std::vector<float> logits_of(const model::ModelFile& file, const Reference& reference) {
  const auto runner = runner_of(file);
  const Feed feed{.sequence = runner->create(),
                  .tokens = reference.tokens,
                  .outputs = static_cast<int>(reference.tokens.size())};
  const model::StepOutput output = runner->step({&feed, 1});
  std::vector<float> logits;
  for (const std::size_t position : reference.positions) append(logits, output.logits(position));
  return logits;
}

// Two guesses in a row from each position.
std::vector<float> guesses_of(const model::ModelFile& file, const Reference& reference) {
  const auto runner = runner_of(file);
  const std::span<const Token> tokens = reference.tokens;
  std::vector<float> logits;
  for (const std::size_t position : reference.positions) {
    Feed feed{.sequence = runner->create(), .tokens = tokens.first(position)};
    if (position > 0) runner->step({&feed, 1});
    for (const std::size_t next : {position, position + 1}) {
      feed.tokens = tokens.subspan(next, 1);
      append(logits, runner->draft_step({&feed, 1}, {}).logits(0));
    }
  }
  return logits;
}

// Infinite if the sizes differ or a value is NaN.
float largest_difference(const std::vector<float>& a, const std::vector<float>& b) {
  if (a.empty() || a.size() != b.size()) return INFINITY;
  float largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    largest = std::isnan(a[i] - b[i]) ? INFINITY : std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

// MODEL, or MODEL.VARIANT for the same weights under another config.json.
std::vector<std::string> reference_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("logits"))) {
    if (entry.path().extension() == ".safetensors") names.push_back(entry.path().stem());
  }
  std::sort(names.begin(), names.end());
  return names;
}

class Architecture : public ::testing::TestWithParam<std::string> {};

TEST_P(Architecture, MatchesTransformersFromAFolderAndFromItsGguf) {
  const std::string& name = GetParam();
  const TinyModel folder(name.substr(0, name.find('.')));
  if (name.find('.') != std::string::npos) {
    folder.write("config.json", read_file(fixture("logits/" + name + ".json"), 1 << 20));
  }
  const Reference reference("logits/" + name + ".safetensors");
  const std::vector<float> logits = logits_of(folder.open(), reference);
  EXPECT_LT(largest_difference(logits, reference.logits), kTolerance);
  EXPECT_EQ(largest_difference(logits_of(through_gguf(folder.open(), folder), reference), logits),
            0);

  // A folder is quantised as it loads, to the same blocks that a conversion writes.
  const model::ModelFile quantised = model::open_model_file(folder.path());
  EXPECT_EQ(model::quant_name(quantised), "Q8_0");
  EXPECT_EQ(largest_difference(logits_of(through_gguf(quantised, folder), reference),
                               logits_of(quantised, reference)),
            0);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Architecture, ::testing::ValuesIn(reference_names()),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::replace_if(
                               name.begin(), name.end(),
                               [](char c) { return c == '.' || c == '-'; }, '_');
                           return name;
                         });

TEST(PublishedGguf, Granite4HasKeysForLayersThatItLacks) {
  model::ModelFile file = TinyModel("granite-hybrid").open();
  for (const std::string key :
       {"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size",
        "ssm.time_step_rank", "expert_shared_feed_forward_length"}) {
    file.metadata.set("granite." + key, 64U);
  }
  file.metadata.set("granite.expert_count", 0U);
  file.metadata.set("granite.expert_used_count", 0U);
  file.metadata.set_array("granite.attention.head_count_kv", std::vector<std::int32_t>{1, 1});
  const Reference reference("logits/granite-hybrid.safetensors");
  EXPECT_LT(largest_difference(logits_of(file, reference), reference.logits), kTolerance);
}

TEST(PublishedGguf, SmolLm3NeedNotSayWhichLayersHaveRope) {
  model::ModelFile file = TinyModel("smollm3").open();
  file.metadata.erase("smollm3.attention.rope_pattern");
  const Reference reference("logits/smollm3.safetensors");
  EXPECT_LT(largest_difference(logits_of(file, reference), reference.logits), kTolerance);
}

TEST(DraftHead, MatchesOneBuiltFromTheLayersOfTransformers) {
  const TinyModel folder("qwen35");
  const Reference reference("draft-head.safetensors");
  const std::vector<float> logits = guesses_of(folder.open(), reference);
  EXPECT_LT(largest_difference(logits, reference.logits), kTolerance);
  EXPECT_EQ(largest_difference(guesses_of(through_gguf(folder.open(), folder), reference), logits),
            0);
}

TEST(DraftHead, MayBeDeclaredAndAbsentAndChangesNoLogit) {
  const TinyModel folder("qwen35");
  model::ModelFile headless = folder.open();
  std::erase_if(headless.tensors, [](const auto& t) { return t.name.starts_with("blk.3."); });
  EXPECT_FALSE(runner_of(headless)->caps().draft_head);
  const Reference reference("logits/qwen35.safetensors");
  EXPECT_EQ(largest_difference(logits_of(headless, reference), logits_of(folder.open(), reference)),
            0);
}

TEST(DraftHead, MayComeInAFileOfItsOwn) {
  const model::ModelFile whole = TinyModel("qwen35").open();
  model::ModelFile trunk = whole;
  model::ModelFile head = whole;
  std::erase_if(trunk.tensors, [](const auto& t) { return t.name.starts_with("blk.3."); });
  trunk.metadata.erase("qwen35.nextn_predict_layers");
  trunk.metadata.set("qwen35.block_count", 3);
  std::erase_if(head.tensors, [](const auto& t) { return t.name < "blk.3."; });
  EXPECT_FALSE(model::is_lone_draft_head(whole));
  EXPECT_TRUE(fails_with([&] { model::describe(head); }, ErrorKind::invalid_file, {"head alone"}));
  model::ModelFile other = TinyModel("qwen3").open();
  EXPECT_TRUE(fails_with([&] { model::attach_draft_head(head, other); },
                         ErrorKind::invalid_argument, {"qwen35 with 3", "qwen3 with 2"}));

  model::attach_draft_head(head, trunk);
  const Reference reference("draft-head.safetensors");
  EXPECT_EQ(largest_difference(guesses_of(trunk, reference), guesses_of(whole, reference)), 0);
}

TEST(ShardedFolder, GivesOnlyWhatItsIndexAssigns) {
  const TinyModel folder("llama");
  const Reference reference("logits/llama.safetensors");
  const std::vector<float> expected = logits_of(folder.open(), reference);
  std::filesystem::rename(folder / "model.safetensors", folder / "right.safetensors");
  folder.write("model-old.safetensors", TinyModel("qwen3").read("model.safetensors"));
  // The second shard holds a whole copy, whose last tensor is stale and not assigned to it.
  std::string stale = folder.read("right.safetensors");
  folder.write("stale.safetensors", stale.replace(stale.size() - 64, 64, 64, '\0'));
  std::string index;
  for (const auto& tensor : formats::read_safetensors(folder / "right.safetensors").tensors) {
    const std::string shard = tensor.name.starts_with("model.layers.") ? "stale" : "right";
    index += (index.empty() ? "\"" : ",\"") + tensor.name + "\":\"" + shard + ".safetensors\"";
  }
  folder.write("model.safetensors.index.json", "{\"weight_map\":{" + index + "}}");
  EXPECT_EQ(largest_difference(logits_of(folder.open(), reference), expected), 0);
}

}  // namespace
}  // namespace lockstep::testing
