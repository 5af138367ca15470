// A model that cannot be run as it was meant is an error that names the cause, never a default.

#include <gtest/gtest.h>

#include <cmath>

#include "formats/transform.h"
#include "model/tiny_model.h"
#include "runners/cpu/native_runner.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

TEST(Folder, RefusesAConfigurationThatItCannotHonour) {
  using enum ErrorKind;
  struct Case {
    std::string model, old, replacement;
    ErrorKind kind;
    std::string named;
  };
  const Case cases[] = {
      {"llama", R"("llama")", R"("mamba")", unsupported, "mamba"},
      {"llama", R"("default")", R"("spiral")", unsupported, "spiral"},
      {"llama", R"("rope_parameters")", R"("rope_scaling": {"type": "spiral"}, "x")", unsupported,
       "spiral"},
      {"gemma3", R"("default")", R"("spiral")", unsupported, "spiral"},
      {"llama", R"("silu")", R"("relu")", unsupported, "relu"},
      {"llama", R"("dtype")", R"("quantization_config": {"quant_method": "awq"}, "dtype")",
       unsupported, "quantization_config"},
      {"qwen2", R"("dtype")", R"("is_causal": false, "dtype")", unsupported, "is_causal"},
      {"gpt2", R"("dtype")", R"("is_causal": false, "dtype")", unsupported, "is_causal"},
      {"llama", R"("dtype")", R"("logit_scale": 0.5, "dtype")", unsupported, "logit_scale"},
      {"qwen3", R"("dtype")", R"("auto_map": {"AutoModel": "own.Model"}, "dtype")", unsupported,
       "auto_map.AutoModel"},
      {"llama", R"("rope_type")", R"("alpha": 1000, "rope_type")", unsupported, "alpha"},
      {"llama", R"("hidden_size": 64)", R"("hidden_size": 32)", invalid_file, "32"},
      {"llama", R"("hidden_size": 64)", R"("hidden_size": "wide")", invalid_file, "hidden_size"},
      {"llama", R"("num_hidden_layers": 2)", R"("num_hidden_layers": 3)", invalid_file, "layers.2"},
      {"llama", R"("num_hidden_layers": 2)", R"("num_hidden_layers": 1)", unsupported, "layers.1"},
      {"llama", R"("num_attention_heads": 4)", R"("num_attention_heads": 0)", invalid_file,
       "num_attention_heads"},
      {"qwen2", R"("tie_word_embeddings": true)", R"("tie_word_embeddings": false)", invalid_file,
       "lm_head"},
      {"qwen35-moe", R"("linear_attention")", R"("mamba")", unsupported, "mamba"},
      {"qwen35-moe", R"("num_experts_per_tok": 2)", R"("num_experts_per_tok": 7)", invalid_file,
       "num_experts_per_tok"},
      {"llama", R"("dtype")", R"("residual_multiplier": 0.5, "dtype")", unsupported,
       "residual_multiplier"},
      {"granite", R"("logits_scaling": 1.5)", R"("logits_scaling": 0)", invalid_file,
       "logits_scaling"},
      {"granite-hybrid", R"("layer_types")", R"("layer_types": ["attention", "rwkv"], "x")",
       unsupported, "rwkv"},
      {"granite-hybrid", R"("layer_types")", R"("x")", invalid_file, "layers.0.mamba."},
      {"granite-mamba", R"("mamba_n_heads": 8)", R"("mamba_n_heads": 6)", invalid_file,
       "mamba_n_heads"},
      {"granite-mamba", R"("time_step_limit")", R"("time_step_limit": [0.1, Infinity], "x")",
       unsupported, "time_step_limit"},
      {"nemotron", R"("mlp")", R"("rwkv")", unsupported, "rwkv"},
      {"nemotron", R"("layers_block_type")", R"("hybrid_override_pattern": "M*M?", "x")",
       unsupported, "hybrid_override_pattern"},
      {"nemotron", R"("relu2")", R"("silu")", unsupported, "mlp_hidden_act"},
      {"nemotron", R"("dtype")", R"("num_hidden_layers": 5, "dtype")", invalid_file,
       "num_hidden_layers"},
      {"nemotron", R"("dtype")", R"("auto_map": {"AutoModel": "own.Model"}, "dtype")", unsupported,
       "auto_map.AutoModel"},
      {"lfm3", R"("conv",)", R"("mamba",)", unsupported, "mamba"},
      {"smollm3", R"("no_rope_layers")", R"("no_rope_layers": [1, 0], "x")", invalid_file,
       "no_rope_layers"},
      {"phi", R"("default")", R"("longrope")", invalid_file, "long_factor"},
      {"phi", R"("default")", R"("su", "long_factor": [1, 2])", invalid_file, "12 numbers"},
      {"llama", R"("rope_type")", R"("llama_4_scaling_beta": 0.1, "rope_type")", unsupported,
       "llama_4_scaling_beta"},
      {"deepseek-v2", R"("greedy")", R"("noaux_tc")", unsupported, "topk_method"},
      {"deepseek-v3", R"("sigmoid")", R"("softmax")", unsupported, "scoring_func"},
      {"deepseek-v3", R"("kv_lora_rank": 64)", R"("kv_lora_rank": 32)", invalid_file, "kv_a_proj"},
      {"glm-flash", R"("dense")", R"("other")", unsupported, "mlp_layer_types"},
      {"phi", R"("default")", R"("linear")", unsupported, "linear"},
      {"phi", R"("dtype")", R"("auto_map": {"AutoModel": "own.Model"}, "dtype")", unsupported,
       "auto_map.AutoModel"},
  };
  for (const Case& test : cases) {
    const TinyModel folder(test.model);
    folder.edit("config.json", test.old, test.replacement);
    EXPECT_TRUE(fails_with([&] { model::describe(folder.open()); }, test.kind, {test.named}))
        << test.replacement;
  }
}

TEST(Folder, RefusesWeightsOfATypeThatItLacks) {
  using enum ErrorKind;
  const TinyModel folder("llama");
  folder.edit("model.safetensors", R"("BF16")", R"("I16" )");
  const auto convert = [&] {
    const model::ModelFile file = folder.open();
    formats::write_gguf(folder / "out.gguf", file.metadata, file.tensors);
  };
  EXPECT_TRUE(fails_with(convert, unsupported, {"I16", "lm_head"}));
  EXPECT_TRUE(fails_with([&] { model::open_model_file(folder.path(), "Q9"); }, invalid_argument,
                         {"Q9", "Q4_K_M"}));
}

TEST(Gguf, RefusesAnArchitectureOrScalingThatItLacks) {
  using enum ErrorKind;
  for (const char* key : {"general.architecture", "llama.rope.scaling.type"}) {
    model::ModelFile file = TinyModel("llama").open();
    file.metadata.set(key, "spiral");
    EXPECT_TRUE(fails_with([&] { model::describe(file); }, unsupported, {"spiral"})) << key;
  }
}

TEST(Folder, MayNameThePublishedCodeOfPhi3) {
  const TinyModel folder("phi");
  folder.edit("config.json", R"("dtype")",
              R"("auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}, "dtype")");
  EXPECT_EQ(model::describe(folder.open()).layers(), 2);
}

TEST(Gguf, RefusesLongRopeWithOneListOfFactors) {
  model::ModelFile file = TinyModel("phi").open();
  file.tensors.push_back(
      formats::make_tensor("rope_factors_long.weight", {12}, std::vector(12, 2.0F)));
  EXPECT_TRUE(
      fails_with([&] { model::describe(file); }, ErrorKind::invalid_file, {"rope_factors_short"}));
}

TEST(Gguf, NamesAnyTensorThatIsMissingMisshapenOrUnknown) {
  using enum ErrorKind;
  for (const char* name : {"gemma3", "gpt2", "granite", "lfm2", "phi", "qwen3", "qwen35-moe"}) {
    const model::ModelFile whole = TinyModel(name).open();
    for (std::size_t i = 0; i < whole.tensors.size(); ++i) {
      model::ModelFile changed = whole;
      const auto describe = [&] { model::describe(changed); };
      const std::string& tensor = whole.tensors[i].name;
      changed.tensors[i].shape.back() += 1;
      EXPECT_TRUE(fails_with(describe, invalid_file, {tensor})) << name << " " << tensor;
      changed.tensors.erase(changed.tensors.begin() + static_cast<std::ptrdiff_t>(i));
      EXPECT_TRUE(fails_with(describe, invalid_file, {tensor})) << name << " " << tensor;
    }
    model::ModelFile extended = whole;
    extended.tensors.emplace_back(whole.tensors[0]).name = "blk.0.novel.weight";
    EXPECT_TRUE(fails_with([&] { model::describe(extended); }, unsupported, {"blk.0.novel"}));
  }
}

// This throws from every read of a tensor, so it also finds what unwinding frees twice.
TEST(Gguf, RefusesAMisshapenTensorOfEveryFamily) {
  for (const char* kind : {"models", "embedders"}) {
    for (const auto& entry : std::filesystem::directory_iterator(fixture(kind))) {
      if (!entry.is_directory()) continue;
      model::ModelFile file = model::open_model_file(entry.path(), "none");
      for (formats::Tensor& tensor : file.tensors) {
        tensor.shape.back() += 1;
        EXPECT_THROW(model::describe(file), Error) << entry.path() << " " << tensor.name;
        tensor.shape.back() -= 1;
      }
    }
  }
}

// Whether it runs. A refusal is an Error; anything else ends the test.
bool runs(const model::ModelFile& file) {
  try {
    const auto runner =
        cpu::make_native_runner(model::describe(file), {.context_length = 64, .max_step_tokens = 4},
                                std::make_shared<ThreadPool>(1));
    const Token tokens[] = {5, 6, 7};
    const model::Feed feed{.sequence = runner->create(), .tokens = tokens, .tentative = 1};
    return !runner->step({&feed, 1}).all_logits.empty();
  } catch (const Error&) {
    return false;
  }
}

TEST(Gguf, RunsOrRefusesAnyValueOfAnyKey) {
  for (const char* name :
       {"gemma3", "gpt2", "granite-moe-shared", "lfm2", "phi", "qwen35", "qwen35-moe"}) {
    const model::ModelFile whole = TinyModel(name).open();
    ASSERT_TRUE(runs(whole));
    int refusals = 0;
    for (const auto& [key, original] : whole.metadata.entries()) {
      model::ModelFile changed = whole;
      for (const std::int32_t value : {-1, 0, 1, 3, 64, INT32_MAX}) {
        changed.metadata.set(key, value);
        refusals += runs(changed) ? 0 : 1;
      }
      changed.metadata.set(key, NAN);
      refusals += runs(changed) ? 0 : 1;
      changed.metadata.erase(key);
      refusals += runs(changed) ? 0 : 1;
    }
    EXPECT_GT(refusals, 40) << name;
  }
}

}  // namespace
}  // namespace lockstep::testing
