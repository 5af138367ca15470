// Holds every architecture to transformers. The scripts in scripts/fixtures write the references.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "formats/safetensors.h"
#include "formats/transform.h"
#include "model/import/layout.h"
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
    if (entry.path().extension() == ".safetensors") names.push_back(entry.path().stem().string());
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

// The file as llama.cpp wrote it before it split the projection to keys and values.
model::ModelFile with_whole_projection(formats::TensorType type) {
  const TinyModel folder("deepseek-v2");
  model::ModelFile file = folder.open();
  std::erase_if(file.tensors, [](const auto& t) {
    return t.name.ends_with("k_b.weight") || t.name.ends_with("v_b.weight");
  });
  for (formats::Tensor tensor : formats::read_safetensors(folder.path()).tensors) {
    if (!tensor.name.ends_with("kv_b_proj.weight")) continue;
    const char layer = tensor.name[std::string_view("model.layers.").size()];
    tensor.name = std::string("blk.") + layer + ".attn_kv_b.weight";
    file.tensors.push_back(formats::retype(tensor, type));
  }
  for (const std::string key : {"key_length_mla", "value_length_mla", "q_lora_rank"}) {
    file.metadata.erase("deepseek2.attention." + key);
  }
  file.metadata.set("deepseek2.attention.head_count_kv", 2U);
  file.metadata.set("deepseek2.attention.key_length", 64U);
  file.metadata.set("deepseek2.attention.value_length", 32U);
  return file;
}

TEST(PublishedGguf, DeepSeeksOlderFilesHaveOneProjectionToKeysAndValues) {
  const Reference reference("logits/deepseek-v2.safetensors");
  EXPECT_EQ(
      largest_difference(logits_of(with_whole_projection(formats::TensorType::bf16), reference),
                         logits_of(TinyModel("deepseek-v2").open(), reference)),
      0);
  EXPECT_LT(
      largest_difference(logits_of(with_whole_projection(formats::TensorType::q8_0), reference),
                         reference.logits),
      10 * kTolerance);
}

TEST(PublishedGguf, GlmNeedNotNameItsRoutersScores) {
  model::ModelFile file = TinyModel("glm-flash").open();
  file.metadata.erase("deepseek2.expert_gating_func");
  const Reference reference("logits/glm-flash.safetensors");
  EXPECT_LT(largest_difference(logits_of(file, reference), reference.logits), kTolerance);
}

TEST(PublishedGguf, OllamaHasOtherNamesForMinistralsScalings) {
  const TinyModel folder("ministral3");
  model::ModelFile file = folder.open();
  file.metadata.erase("mistral3.attention.temperature_scale");
  file.metadata.erase("mistral3.rope.scaling.yarn_log_multiplier");
  file.metadata.set("mistral3.rope.scaling_beta", 0.1F);
  file.metadata.set("mistral3.rope.scaling.beta_fast", 32.0F);
  file.metadata.set("mistral3.rope.scaling.mscale", 1.0F);
  file.metadata.set("mistral3.rope.scaling.mscale_all_dim", 1.0F);
  file.metadata.set("mistral3.spatial_merge_size", 2U);
  const Reference reference("logits/ministral3.safetensors");
  EXPECT_LT(largest_difference(logits_of(through_gguf(file, folder), reference), reference.logits),
            kTolerance);
}

TEST(PublishedGguf, OllamaHasAnArchitectureOfItsOwnForGlm) {
  const TinyModel folder("glm-flash");
  const model::ModelFile usual = folder.open();
  model::ModelFile file = usual;
  for (const auto& [key, value] : usual.metadata.entries()) {
    if (!key.starts_with("deepseek2.")) continue;
    file.metadata.erase(key);
    file.metadata.set_value("glm4moelite" + key.substr(key.find('.')), value);
  }
  file.metadata.set("general.architecture", "glm4moelite");
  file.metadata.set("glm4moelite.attention.head_count_kv", 2U);
  file.metadata.set("glm4moelite.attention.key_length", 64U);
  file.metadata.set("glm4moelite.attention.value_length", 32U);
  file.metadata.set("glm4moelite.attention.key_length_mla", 96U);
  file.metadata.set("glm4moelite.attention.value_length_mla", 64U);
  const Reference reference("logits/glm-flash.safetensors");
  EXPECT_LT(largest_difference(logits_of(through_gguf(file, folder), reference), reference.logits),
            kTolerance);
}

TEST(LatentCache, HoldsOneLatentAndOneRotatedKeyForEachTokenAndLayer) {
  const model::Blueprint blueprint = model::describe(TinyModel("deepseek-v3").open());
  for (const formats::TensorType type :
       {formats::TensorType::f16, formats::TensorType::q8_0, formats::TensorType::q4_0}) {
    const cpu::NativeOptions options{.context_length = 1024, .key_type = type, .value_type = type};
    EXPECT_EQ(cpu::native_footprint(blueprint, options).kv,
              2 * 1024 * formats::row_bytes(type, 64 + 32));
  }
}

struct HeadCase {
  std::string model;
  std::string reference;
  bool is_separate = false;  // its head is in separate-heads, and not in its folder
};

// Adds a file of tensors to a folder, whose weights become a shard.
void add_shard(const TinyModel& folder, const std::string& shard) {
  std::filesystem::rename(folder / "model.safetensors", folder / "trunk.safetensors");
  std::string index;
  for (const std::string& file : {std::string("trunk.safetensors"), shard}) {
    for (const auto& tensor : formats::read_safetensors(folder / file).tensors) {
      index += (index.empty() ? "\"" : ",\"") + tensor.name + "\":\"" + file + "\"";
    }
  }
  folder.write("model.safetensors.index.json", "{\"weight_map\":{" + index + "}}");
}

std::string separate_head_of(const std::string& model) {
  return read_file(fixture("separate-heads/" + model + ".safetensors"), 1 << 20);
}

// The files that llama.cpp's converter writes with --no-mtp and with --mtp.
std::pair<model::ModelFile, model::ModelFile> split_off_head(const model::ModelFile& whole) {
  const std::string prefix = whole.metadata.get<std::string>("general.architecture") + ".";
  const int layers = whole.metadata.get<int>(prefix + "block_count") - 1;
  const std::string block = "blk." + std::to_string(layers) + ".";
  model::ModelFile trunk = whole;
  std::erase_if(trunk.tensors, [&](const auto& t) { return t.name.starts_with(block); });
  trunk.metadata.erase(prefix + "nextn_predict_layers");
  trunk.metadata.set(prefix + "block_count", layers);
  for (const std::string key : {"attention.head_count_kv", "feed_forward_length"}) {
    const formats::MetadataValue* value = whole.metadata.value(prefix + key);
    if (value == nullptr || !value->is_array) continue;
    std::vector<std::int32_t> sizes = whole.metadata.get_array<std::int32_t>(prefix + key);
    sizes.pop_back();
    trunk.metadata.set_array(prefix + key, sizes);
  }
  model::ModelFile head = whole;
  std::erase_if(head.tensors, [&](const auto& t) {
    return t.name.starts_with("blk.") && !t.name.starts_with(block);
  });
  return {trunk, head};
}

TEST(DraftHead, OfEachFamilyMatchesOneBuiltFromTheLayersOfTransformersInEveryForm) {
  for (const HeadCase& test :
       {HeadCase{"qwen35", "draft-head"}, HeadCase{"qwen35-moe", "draft-head-qwen-moe", true},
        HeadCase{"glm-flash", "draft-head-glm"},
        HeadCase{"deepseek-v3", "draft-head-deepseek", true},
        HeadCase{"nemotron-latent", "draft-head-nemotron"}}) {
    SCOPED_TRACE(test.model);
    const TinyModel folder(test.model);
    if (test.is_separate) {
      folder.write("mtp.safetensors", separate_head_of(test.model));
      add_shard(folder, "mtp.safetensors");
    }
    const Reference reference(test.reference + ".safetensors");
    const model::ModelFile whole = folder.open();
    const std::vector<float> logits = guesses_of(whole, reference);
    EXPECT_LT(largest_difference(logits, reference.logits), kTolerance);
    EXPECT_EQ(largest_difference(guesses_of(through_gguf(whole, folder), reference), logits), 0);
    auto [trunk, head] = split_off_head(whole);
    model::attach_draft_head(head, trunk);
    EXPECT_EQ(largest_difference(guesses_of(trunk, reference), logits), 0);
  }
}

TEST(DraftHead, BesideTheModelsOneFileIsNoPartOfTheModelUntilItIsAttached) {
  for (const HeadCase& test : {HeadCase{"qwen35-moe", "draft-head-qwen-moe"},
                               HeadCase{"deepseek-v3", "draft-head-deepseek"}}) {
    SCOPED_TRACE(test.model);
    const TinyModel folder(test.model);
    const std::uint64_t identity = runner_of(folder.open())->identity();
    folder.write("model_MTP.safetensors", separate_head_of(test.model));
    model::ModelFile file = folder.open();
    EXPECT_EQ(runner_of(file)->identity(), identity);

    const auto open_head = [&] {
      return model::open_model_file(folder / "model_MTP.safetensors", "none");
    };
    ASSERT_TRUE(model::is_lone_draft_head(open_head()));
    model::attach_draft_head(open_head(), file);
    const Reference reference(test.reference + ".safetensors");
    EXPECT_LT(largest_difference(guesses_of(file, reference), reference.logits), kTolerance);
    add_shard(folder, "model_MTP.safetensors");
    EXPECT_TRUE(model::is_lone_draft_head(open_head()));
  }
}

TEST(DraftHead, OfAnotherFormIsRefusedByName) {
  const TinyModel folder("inkling2");
  folder.write("mtp.safetensors", separate_head_of("qwen35-moe"));
  EXPECT_TRUE(fails_with([&] { model::open_model_file(folder / "mtp.safetensors"); },
                         ErrorKind::unsupported, {"mtp.safetensors", "inkling2"}));
}

TEST(DraftHead, IsTheFirstOfSeveral) {
  const Reference reference("draft-head-glm.safetensors");
  const TinyModel folder("glm-flash");
  model::ModelFile file = folder.open();
  const std::vector<float> expected = guesses_of(file, reference);
  file.tensors.push_back(formats::make_tensor("blk.3.nextn.enorm.weight", {1}, {0}));
  EXPECT_TRUE(fails_with([&] { model::describe(file); }, ErrorKind::unsupported, {"blk.3."}));
  file.metadata.set("deepseek2.block_count", 4);
  file.metadata.set("deepseek2.nextn_predict_layers", 2);
  EXPECT_EQ(largest_difference(guesses_of(file, reference), expected), 0);

  std::string second = separate_head_of("deepseek-v3");
  for (std::size_t at = 0; (at = second.find("layers.2.", at)) != std::string::npos;) {
    second.replace(at, 9, "layers.3.");
  }
  folder.write("second.safetensors", second);
  add_shard(folder, "second.safetensors");
  EXPECT_TRUE(fails_with([&] { folder.open(); }, ErrorKind::unsupported, {"layers.3."}));
  folder.edit("config.json", R"(predict_layers": 1)", R"(predict_layers": 2)");
  EXPECT_EQ(largest_difference(guesses_of(folder.open(), reference), expected), 0);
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
  const std::pair<model::ModelFile, model::ModelFile> parts = split_off_head(whole);
  model::ModelFile trunk = parts.first;
  const model::ModelFile& head = parts.second;
  EXPECT_FALSE(model::is_lone_draft_head(whole));
  EXPECT_TRUE(fails_with([&] { model::describe(head); }, ErrorKind::invalid_file, {"head alone"}));
  model::ModelFile other = TinyModel("qwen3").open();
  EXPECT_TRUE(fails_with([&] { model::attach_draft_head(head, other); },
                         ErrorKind::invalid_argument, {"qwen35 with 3", "qwen3 with 2"}));

  model::attach_draft_head(head, trunk);
  const Reference reference("draft-head.safetensors");
  EXPECT_EQ(largest_difference(guesses_of(trunk, reference), guesses_of(whole, reference)), 0);
}

// Renames the tensors whose names contain `from`.
void respell(model::ModelFile& file, std::string_view from, std::string_view to) {
  for (formats::Tensor& tensor : file.tensors) {
    const std::size_t at = tensor.name.find(from);
    if (at != std::string::npos) tensor.name.replace(at, from.size(), to);
  }
}

// A Qwen3.5 whose last block is its head, as Ollama's converter wrote it until May 2026.
model::ModelFile as_ollamas_qwen35(model::ModelFile file, int layers) {
  const std::string prefix = file.metadata.get<std::string>("general.architecture") + ".";
  const std::string head = "blk." + std::to_string(layers) + ".";
  std::vector<std::uint32_t> kv_heads;
  for (const bool recurrent :
       file.metadata.get_array<bool>(prefix + "attention.recurrent_layers")) {
    kv_heads.push_back(
        recurrent ? 0 : file.metadata.get<std::uint32_t>(prefix + "attention.head_count_kv"));
  }
  kv_heads.resize(layers);
  file.metadata.erase(prefix + "attention.recurrent_layers");
  file.metadata.erase(prefix + "nextn_predict_layers");
  file.metadata.set(prefix + "block_count", layers);
  file.metadata.set_array(prefix + "attention.head_count_kv", kv_heads);
  file.metadata.set_array(prefix + "mrope_sections", std::vector<std::int32_t>{11, 11, 10});
  file.metadata.set(prefix + "rope.mrope_interleaved", true);
  file.metadata.set(prefix + "ssm.v_head_reordered", true);
  file.metadata.set(prefix + "image_token_id", 279U);
  file.metadata.set(prefix + "vision.block_count", 1U);
  std::vector<formats::Tensor> tensors = {formats::make_tensor("v.pos_embed.weight", {1}, {0})};
  for (const formats::Tensor& tensor : file.tensors) {
    const std::string& name = tensor.name;
    if (name.starts_with(head + "nextn.") && name.ends_with("norm.weight")) {
      tensors.push_back(model::map_values(tensor, [](float x) { return x - 1; }));
    } else if (name.starts_with(head) && name.ends_with("_exps.weight")) {
      const std::string part = name.substr(head.size() + 4, name.size() - head.size() - 16);
      for (std::size_t i = 0; i < tensor.shape[0]; ++i) {
        tensors.push_back(model::regroup_rows(formats::slice_rows(tensor, i, 1),
                                              {tensor.shape[1], tensor.shape[2]}));
        tensors.back().name =
            head + "mlp.experts." + std::to_string(i) + "." + part + "_proj.weight";
      }
    } else {
      tensors.push_back(tensor);
    }
  }
  file.tensors = tensors;
  respell(file, "ssm_dt.bias", "ssm_dt");
  respell(file, head + "nextn.eh_proj", "mtp.fc");
  respell(file, head + "nextn.enorm", "mtp.pre_fc_norm_embedding");
  respell(file, head + "nextn.hnorm", "mtp.pre_fc_norm_hidden");
  respell(file, head + "nextn.shared_head_norm", "mtp.norm");
  respell(file, head, "mtp.layers.0.");
  return file;
}

// The tiny Qwen3.5 with experts, with its last layer once more as a head.
model::ModelFile qwen35_moe_with_head() {
  model::ModelFile file = TinyModel("qwen35-moe").open();
  model::ModelFile parts = TinyModel("qwen35").open();
  std::erase_if(parts.tensors, [](const auto& t) { return !t.name.starts_with("blk.3.nextn."); });
  respell(parts, "blk.3.", "blk.1.");
  for (const formats::Tensor& tensor : file.tensors) {
    if (tensor.name.starts_with("blk.1.")) parts.tensors.push_back(tensor);
  }
  respell(parts, "blk.1.", "blk.2.");
  parts.metadata = file.metadata;
  model::attach_draft_head(parts, file);
  return file;
}

TEST(OllamasFile, OfQwen35RunsWithItsHead) {
  const TinyModel folder("qwen35");
  const Reference reference("draft-head.safetensors");
  for (const auto& [usual, layers] : {std::pair(folder.open(), 3), {qwen35_moe_with_head(), 2}}) {
    const model::ModelFile blob = through_gguf(as_ollamas_qwen35(usual, layers), folder);
    EXPECT_EQ(largest_difference(logits_of(blob, reference), logits_of(usual, reference)), 0);
    EXPECT_EQ(largest_difference(guesses_of(blob, reference), guesses_of(usual, reference)), 0);
  }
}

TEST(OllamasFile, OfLfm2MayMisnameItsNormAndMisstateItsSize) {
  const TinyModel folder("lfm2");
  model::ModelFile file = folder.open();
  respell(file, "token_embd_norm", "output_norm");
  file.metadata.set("lfm2.feed_forward_length", 12288U);
  file.metadata.set("tokenizer.ggml.pre", "default");
  const model::ModelFile blob = through_gguf(file, folder);
  EXPECT_EQ(blob.metadata.get<std::string>("tokenizer.ggml.pre"), "lfm2");
  const Reference reference("logits/lfm2.safetensors");
  EXPECT_LT(largest_difference(logits_of(blob, reference), reference.logits), kTolerance);
}

TEST(OllamasFile, OfNemotronHasOtherNamesForItsLatentProjections) {
  const TinyModel folder("nemotron-latent");
  model::ModelFile file = folder.open();
  respell(file, "ffn_latent_down", "ffn_latent_in");
  respell(file, "ffn_latent_up", "ffn_latent_out");
  respell(file, "blk.3.", "mtp.layers.0.");
  file.metadata.set("nemotron_h_moe.block_count", 3);
  for (const std::string key : {"moe_latent_size", "nextn_predict_layers", "expert_gating_func"}) {
    file.metadata.erase("nemotron_h_moe." + key);
  }
  const Reference reference("logits/nemotron-latent.safetensors");
  EXPECT_LT(largest_difference(logits_of(through_gguf(file, folder), reference), reference.logits),
            kTolerance);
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

TEST(Reranker, AHeadThatIsAddedKeepsTheRopeOptionsAndTheScaleOfItsRows) {
  const auto path = fixture("embedders/qwen3-reranker");
  const RopeOptions rope{.scale = 2};
  const auto completed = [&](float scale) {
    model::ModelFile file = model::open_model_file(path, "none");
    model::Blueprint blueprint = model::describe(file, rope);
    blueprint.head.scale = scale;
    model::complete_reranker(
        file, blueprint, {.path = path, .find_token = [](std::string_view) { return Token{5}; }});
    return blueprint;
  };
  const model::Blueprint plain = completed(1);
  EXPECT_EQ(plain.pooling, Pooling::rank);
  EXPECT_EQ(plain.ropes.front().frequencies.front(), 0.5F);
  EXPECT_EQ(formats::to_floats(completed(4).scoring_head.value().output.weight).front(),
            4 * formats::to_floats(plain.scoring_head.value().output.weight).front());
}

}  // namespace
}  // namespace lockstep::testing
