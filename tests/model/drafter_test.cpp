// Holds trained drafters to the projects that publish them. The scripts in scripts/fixtures write
// the references.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/json.h"
#include "formats/safetensors.h"
#include "formats/transform.h"
#include "model/drafters/drafter_file.h"
#include "os/file.h"
#include "runners/cpu/native_runner.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

// Logits are about 1 in size. Nearly all of the difference is the F16 of the KV caches.
constexpr float kDraftTolerance = 0.01F;
constexpr float kUnscored = -1000;

constexpr const char* kEagle = "smollm3.eagle3-authors";
constexpr const char* kEagleSpeculator = "qwen3.eagle3-speculators";
constexpr const char* kDFlash = "smollm3.dflash-specforge";

/// A copy of one of the folders in tests/fixtures/drafters, with its target, for a test to change.
struct TinyDrafter : TempDir {
  explicit TinyDrafter(const std::string& name, std::string_view patch = "{}")
      : target(model::describe(
            model::open_model_file(fixture("models/" + name.substr(0, name.find('.'))), "none"))) {
    std::filesystem::copy(fixture("drafters/" + name), path());
    Json config = parse_json(read_file(*this / "config.json", 1 << 20), "config.json");
    config.merge_patch(parse_json(patch, "the patch"));
    write("config.json", dump_json(config));
  }

  model::ModelFile folder() const { return model::open_model_file(path(), "none"); }
  model::ModelFile gguf() const { return model::open_model_file(*this / "llama-cpp.gguf"); }
  std::shared_ptr<const model::TrainedDrafter> describe(const model::ModelFile& file) const {
    return model::describe_drafter(file, target, "the-target");
  }
  ::testing::AssertionResult refuses(const model::ModelFile& file, ErrorKind kind,
                                     std::string_view part) const {
    return fails_with([&] { describe(file); }, kind, {part});
  }

  model::Blueprint target;
};

struct DraftReference {
  explicit DraftReference(const std::filesystem::path& path) {
    for (const formats::Tensor& tensor : formats::read_safetensors(path).tensors) {
      const std::vector<float> values = formats::to_floats(tensor);
      if (tensor.name == "tokens") tokens.assign(values.begin(), values.end());
      if (tensor.name == "positions") positions.assign(values.begin(), values.end());
      if (tensor.name != "logits") continue;
      logits = values;
      steps = static_cast<int>(tensor.shape[1]);
    }
  }

  std::vector<Token> tokens;
  std::vector<std::size_t> positions;
  int steps = 0;
  std::vector<float> logits;  // [positions, steps, vocabulary]
};

std::vector<float> drafts_of(const TinyDrafter& tiny, const model::ModelFile& file,
                             const DraftReference& reference) {
  model::Blueprint blueprint = tiny.target;
  blueprint.drafter = tiny.describe(file);
  const auto runner = cpu::make_native_runner(blueprint, {}, std::make_shared<ThreadPool>(1));
  const model::DrafterCapabilities drafter =
      runner->caps().drafter.value_or(model::DrafterCapabilities());
  std::vector<float> logits;
  const auto draft = [&](const model::Feed& feed) {
    const model::StepOutput output =
        runner->draft_step({&feed, 1}, {.kind = model::DraftPath::Kind::drafter});
    for (int row = 0; row < feed.outputs; ++row) {
      const std::size_t start = logits.size();
      logits.resize(start + blueprint.vocabulary_size, kUnscored);
      const std::span<const Token> ids = output.tokens(row);
      for (std::size_t i = 0; i < output.vocabulary_size; ++i) {
        logits.at(start + (ids.empty() ? i : ids[i])) = output.logits(row)[i];
      }
    }
  };
  const std::span<const Token> tokens = reference.tokens;
  for (const std::size_t position : reference.positions) {
    const model::Feed prompt{.sequence = runner->create(), .tokens = tokens.first(position)};
    runner->step({&prompt, 1});
    const model::SequenceId fork = runner->fork(prompt.sequence);
    if (drafter.block_tokens > 0) {
      EXPECT_EQ(drafter.block_tokens, reference.steps);
      std::vector<Token> block(1 + reference.steps, drafter.mask_token);
      block.front() = tokens[position];
      draft({.sequence = fork, .tokens = block, .outputs = reference.steps});
      continue;
    }
    for (int step = 0; step < reference.steps; ++step) {
      draft({.sequence = fork, .tokens = tokens.subspan(position + step, 1)});
    }
  }
  return logits;
}

// llama.cpp's converter works out Llama 3's RoPE table in floats, so its last bits are not ours.
model::ModelFile with_rope_table_of(const model::ModelFile& ours, model::ModelFile theirs) {
  const auto own = std::ranges::find(ours.tensors, "rope_freqs.weight", &formats::Tensor::name);
  for (formats::Tensor& tensor : theirs.tensors) {
    if (own == ours.tensors.end() || tensor.name != own->name) continue;
    const std::vector<float> expected = formats::to_floats(*own);
    const std::vector<float> found = formats::to_floats(tensor);
    for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_FLOAT_EQ(found.at(i), expected[i]);
    tensor = *own;
  }
  return theirs;
}

std::vector<std::string> drafter_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("drafters"))) {
    names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

class PublishedDrafter : public ::testing::TestWithParam<std::string> {};

TEST_P(PublishedDrafter, MatchesItsOwnProjectFromItsFolderAndFromLlamaCppsFile) {
  const TinyDrafter tiny(GetParam());
  const DraftReference reference(tiny / "reference.safetensors");
  const std::vector<float> logits = drafts_of(tiny, tiny.folder(), reference);
  ASSERT_FALSE(logits.empty());
  ASSERT_EQ(logits.size(), reference.logits.size());
  for (std::size_t i = 0; i < logits.size(); ++i) {
    ASSERT_NEAR(logits[i], reference.logits[i], kDraftTolerance)
        << "in row " << i / tiny.target.vocabulary_size;
  }
  if (exists(tiny / "llama-cpp.gguf")) {
    EXPECT_EQ(drafts_of(tiny, with_rope_table_of(tiny.folder(), tiny.gguf()), reference), logits);
  }
}

INSTANTIATE_TEST_SUITE_P(Drafters, PublishedDrafter, ::testing::ValuesIn(drafter_names()),
                         [](const auto& one) {
                           std::string name = one.param;
                           std::ranges::replace(name, '.', '_');
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

std::vector<int> taps_of(const std::string& name, std::string_view patch, int depth) {
  TinyDrafter tiny(name, patch);
  tiny.target.blocks.back().layer = depth - 1;
  const auto drafter = tiny.describe(tiny.folder());
  const auto* eagle = std::get_if<model::Eagle3>(&drafter->kind);
  return (eagle != nullptr ? eagle->fusion : std::get<model::DFlash>(drafter->kind).fusion).layers;
}

TEST(DrafterFile, ReadsEachConventionForTheTargetsLayers) {
  using Layers = std::vector<int>;
  EXPECT_EQ(taps_of(kEagle, "{}", 36), (Layers{2, 18, 33}));
  EXPECT_EQ(taps_of(kEagle, R"({"eagle_aux_hidden_state_layer_ids": [1, 17, 32]})", 36),
            (Layers{1, 17, 32}));
  const auto nested = [](const std::string& list) {
    return taps_of(kEagle,
                   R"({"eagle_config": {"eagle_aux_hidden_state_layer_ids": )" + list + "}}", 36);
  };
  EXPECT_EQ(nested("[1, 17, 32]"), (Layers{2, 18, 33}));
  EXPECT_EQ(nested("[24, 30, 36]"), (Layers{24, 30, 36}));
  EXPECT_EQ(
      taps_of(kDFlash, R"({"num_target_layers": 36, "dflash_config": {"target_layer_ids": null}})",
              36),
      (Layers{2, 34}));
}

TEST(DrafterFile, TellsTheTargetsDepthFromTheNumberOfTappedLayers) {
  for (const char* patch :
       {R"({"num_target_layers": 2, "target_num_hidden_layers": 4})",
        R"({"num_target_layers": 2, "dflash_config": {"num_target_layers": 4}})"}) {
    EXPECT_EQ(taps_of(kDFlash, patch, 4), (std::vector<int>{1, 2}));
    EXPECT_TRUE(fails_with([&] { taps_of(kDFlash, patch, 5); }, ErrorKind::invalid_argument,
                           {"layers is 4, not 5"}));
  }
}

TEST(DrafterFile, ServesAGemma3WhoseFileLostItsPadding) {
  TinyDrafter tiny("smollm3.eagle3-specforge");
  model::ModelFile file = tiny.folder();
  std::erase_if(file.tensors, [](const auto& tensor) { return tensor.name == "d2t"; });
  formats::Tensor& head = *std::ranges::find(file.tensors, "output.weight", &formats::Tensor::name);
  head = *std::ranges::find(file.tensors, "token_embd.weight", &formats::Tensor::name);
  head.name = "output.weight";

  tiny.target.vocabulary_size = 216;
  EXPECT_TRUE(tiny.refuses(file, ErrorKind::invalid_argument, "280, not 216"));
  tiny.target.architecture = "gemma3";
  const model::Blueprint network = tiny.describe(file)->network;
  std::vector<float> kept = formats::to_floats(head);
  kept.resize(216 * head.columns());
  EXPECT_EQ(formats::to_floats(network.head.weight), kept);
  EXPECT_EQ(formats::to_floats(network.token_embedding), kept);
  for (const int size : {215, 281}) {
    tiny.target.vocabulary_size = size;
    EXPECT_TRUE(tiny.refuses(file, ErrorKind::invalid_argument, "vocabulary size is 280"));
  }
}

TEST(DrafterFile, DraftsFromNoMediaRows) {
  const TinyDrafter tiny("gemma4.assistant");
  model::Blueprint blueprint = tiny.target;
  blueprint.drafter = tiny.describe(tiny.folder());
  const auto runner = cpu::make_native_runner(blueprint, {}, std::make_shared<ThreadPool>(1));
  const model::DraftPath path{.kind = model::DraftPath::Kind::drafter};
  const Token token = 7;
  const model::Feed text{.sequence = runner->create(), .tokens = {&token, 1}};
  runner->step({&text, 1});
  runner->draft_step({&text, 1}, path);
  // An assistant stays at its first position, which lies before these rows.
  model::InputRows rows;
  rows.count = 1;
  rows.values.resize(blueprint.width);
  const model::Feed media{.sequence = text.sequence, .rows = &rows};
  EXPECT_TRUE(fails_with(
      [&] {
        runner->draft_step({&media, 1}, path);
      },
      ErrorKind::invalid_argument, {"media rows"}));
}

TEST(DrafterFile, ReadsDFlashsScales) {
  const TinyDrafter tiny(kDFlash, R"({"final_logit_softcapping": 30, "dflash_config": {
                                      "output_multiplier": 0.5, "input_embedding_scale": 3}})");
  const model::Blueprint network = tiny.describe(tiny.folder())->network;
  EXPECT_EQ(network.embedding_scale, 3);
  EXPECT_EQ(network.logit_scale, 0.5F);
  EXPECT_EQ(network.logit_soft_cap, 30);
}

TEST(DrafterFile, QuantisesEveryMatrixAndKeepsItsTokens) {
  const TinyDrafter tiny(kEagle);
  for (const auto& path : {tiny.path(), tiny / "llama-cpp.gguf"}) {
    const model::ModelFile file = model::open_model_file(path, "Q4_0");
    for (const formats::Tensor& tensor : file.tensors) {
      EXPECT_EQ(tensor.type == formats::TensorType::q4_0, tensor.rows() > 1) << tensor.name;
    }
    EXPECT_EQ(tiny.describe(file)->tokens, tiny.describe(tiny.folder())->tokens);
  }
}

TEST(DrafterFile, IsNoModel) {
  for (const auto& [name, kind] : {std::pair(kEagle, "EAGLE-3"), {kDFlash, "DFlash"}}) {
    const TinyDrafter tiny(name);
    for (const model::ModelFile& file : {tiny.folder(), tiny.gguf()}) {
      EXPECT_EQ(model::drafter_kind(file.metadata), kind);
      EXPECT_TRUE(fails_with([&] { model::describe(file); }, ErrorKind::invalid_argument,
                             {"drafter", kind, "-md"}));
    }
  }
  EXPECT_EQ(model::drafter_kind(model::open_model_file(fixture("models/llama")).metadata), "");
}

TEST(DrafterFile, RefusesAnotherTargetEvenBeforeItsWeightsCome) {
  const auto refuses = [](const std::string& name, void (*change)(model::Blueprint&),
                          std::string_view difference) {
    TinyDrafter tiny(name);
    const model::ModelFile file = tiny.folder();
    const TempDir settings;
    std::filesystem::copy(tiny / "config.json", settings.path());
    const auto check = [&] {
      model::check_drafter_settings(settings.path(), tiny.target, "the-target");
    };
    check();
    change(tiny.target);
    EXPECT_TRUE(fails_with([&] { tiny.describe(file); }, ErrorKind::invalid_argument,
                           {tiny.path().string(), "the-target", difference}));
    EXPECT_TRUE(fails_with(check, ErrorKind::invalid_argument, {"the-target", difference}));
  };
  for (const char* name : {kEagle, kDFlash}) {
    refuses(
        name, [](model::Blueprint& other) { other.width = 96; }, "width is 64, not 96");
    refuses(
        name, [](model::Blueprint& other) { other.vocabulary_size = 300; }, "280, not 300");
  }
  refuses(
      kDFlash, [](model::Blueprint& other) { other.blocks.resize(6); }, "layers is 4, not 3");
  refuses(
      kEagleSpeculator, [](model::Blueprint& other) { other.blocks.resize(2); }, "layer 2");
  refuses(
      kEagleSpeculator, [](model::Blueprint& other) { other.architecture = "llama"; },
      "qwen3, not llama");
  refuses(
      kEagleSpeculator, [](model::Blueprint& other) { other.width = 96; }, "tiny/target");
}

TEST(DrafterFile, RefusesWhatWouldLeadTheRunnerOutOfBounds) {
  TinyDrafter eagle(kEagle);
  const auto with_last_token = [&](float id) {
    model::ModelFile file = eagle.folder();
    formats::Tensor& table = *std::ranges::find(file.tensors, "d2t", &formats::Tensor::name);
    std::vector<float> ids = formats::to_floats(table);
    ids.back() = id;
    table = formats::make_tensor(table.name, table.shape, ids);
    return file;
  };
  EXPECT_TRUE(eagle.refuses(with_last_token(280), ErrorKind::invalid_argument, "token 280"));
  EXPECT_TRUE(eagle.refuses(with_last_token(-1), ErrorKind::invalid_file, "d2t"));
  EXPECT_TRUE(eagle.refuses(with_last_token(7), ErrorKind::invalid_file, "distinct"));
  model::ModelFile unmapped = eagle.folder();
  std::erase_if(unmapped.tensors, [](const auto& tensor) { return tensor.name == "d2t"; });
  EXPECT_TRUE(eagle.refuses(unmapped, ErrorKind::invalid_file, "d2t is missing"));
  eagle.target.blocks.resize(4);
  EXPECT_TRUE(eagle.refuses(eagle.folder(), ErrorKind::invalid_argument, "layer -1"));

  TinyDrafter dflash(kDFlash, R"({"dflash_config": {"mask_token_id": 280}})");
  EXPECT_TRUE(dflash.refuses(dflash.folder(), ErrorKind::invalid_argument, "mask is token 280"));
  model::ModelFile long_block = dflash.gguf();
  long_block.metadata.set("dflash.block_size", 1000U);
  EXPECT_TRUE(dflash.refuses(long_block, ErrorKind::invalid_file, "block_size"));
  dflash.target.vocabulary_size = 300;
  EXPECT_TRUE(dflash.refuses(dflash.gguf(), ErrorKind::invalid_argument, "280, not 300"));
}

TEST(DrafterFile, RefusesOtherKindsAndUnknownSettingsByName) {
  const auto refuses = [](const char* name, std::string_view patch, std::string_view part) {
    const TinyDrafter tiny(name, patch);
    return fails_with([&] { tiny.folder(); }, ErrorKind::unsupported, {part});
  };
  EXPECT_TRUE(refuses(kDFlash, R"({"architectures": ["DSparkDraftModel"]})", "DSpark"));
  EXPECT_TRUE(refuses(kDFlash, R"({"dflash_config": {"selector_rank": 8}})", "DFlash2"));
  EXPECT_TRUE(refuses(kDFlash, R"({"dflash_config": {"projector_type": "domino"}})", "domino"));
  EXPECT_TRUE(refuses(kDFlash, R"({"dflash_config": {"shift_label": true}})", "shift_label"));
  EXPECT_TRUE(refuses(kDFlash, R"({"sample_from_anchor": true})", "sample_from_anchor"));
  EXPECT_TRUE(refuses(kEagle, R"({"draft_vocab_size": null})", "EAGLE-1"));
  EXPECT_TRUE(refuses(kEagle, R"({"kv_lora_rank": 512})", "MLA"));
  EXPECT_TRUE(refuses(kEagle, R"({"eagle_config": {"use_aux_hidden_state": false}})", "use_aux"));
  EXPECT_TRUE(refuses(kEagleSpeculator, R"({"speculators_model_type": "peagle"})", "P-EAGLE"));
  EXPECT_TRUE(refuses(kEagleSpeculator, R"({"norm_before_fc": false})", "input_norm"));

  const TinyDrafter dflash(kDFlash);
  model::ModelFile file = dflash.gguf();
  file.metadata.set("dflash.attention.value_scale", 0.5F);
  EXPECT_TRUE(dflash.refuses(file, ErrorKind::unsupported, "value_scale"));
  file.tensors.push_back(formats::make_tensor("markov_w1.weight", {1}, {0}));
  EXPECT_TRUE(dflash.refuses(file, ErrorKind::unsupported, "DSpark"));
}

}  // namespace
}  // namespace lockstep::testing
