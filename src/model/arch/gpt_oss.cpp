// gpt-oss. Each layer is
//
//   x += attention(rms_norm(x))    with biases, sinks and YaRN; every other layer has a window
//   x += experts(rms_norm(x))      with biases and a clamped SwiGLU
//
// The published experts are MXFP4. Fine-tuned checkpoints often have them in BF16, transposed.

#include <string>
#include <utility>
#include <vector>

#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr int kGptOssWindowPeriod = 2;
// GGUF has no keys for these, and llama.cpp takes them for granted too.
constexpr ActivationBounds kGptOssBounds{.gate = 7, .up = 7, .slope = 1.702F};

constexpr std::string_view kGptOssDefaults = R"({
  "head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, "rms_norm_eps": 1e-5,
  "max_position_embeddings": 131072, "num_experts_per_tok": 4, "rope_theta": 150000,
  "attention_bias": true})";
constexpr std::string_view kGptOssDefaultRope = R"({"rope_scaling": {
  "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})";

/// One projection of all the experts, as [experts, outputs, inputs].
Tensor take_gpt_oss_matrices(const Importer& layer, std::string_view name, int experts, int outputs,
                             int inputs) {
  const Tensor stored = layer.take(name);
  const std::string& source = layer.metadata().source();
  if (stored.type == formats::TensorType::mxfp4) {
    return with_shape(stored, shape_of(experts, outputs, inputs), source);
  }
  return transpose_each(with_shape(stored, shape_of(experts, inputs, outputs), source));
}

// The outputs of gate_up_proj take turns, with the gate's first.
void import_gpt_oss_experts(const Importer& layer, int width) {
  const int hidden = layer.config().count("intermediate_size", kMaxHiddenWidth);
  const int experts = import_expert_counts(layer);
  layer.set_count("feed_forward_length", hidden);
  layer.set_count("expert_feed_forward_length", hidden);
  layer.rename("mlp.router", "ffn_gate_inp", Bias::present);
  const Tensor both =
      take_gpt_oss_matrices(layer, "mlp.experts.gate_up_proj", experts, 2 * hidden, width);
  const Tensor biases = layer.take("mlp.experts.gate_up_proj_bias", shape_of(experts, 2 * hidden));
  const std::vector<float> all_biases = formats::to_floats(biases);
  for (const std::size_t turn : {0, 1}) {
    const std::string name = turn == 0 ? "ffn_gate_exps" : "ffn_up_exps";
    layer.put(name + ".weight",
              regroup_rows(alternate_rows(both, 1, turn), shape_of(experts, hidden, width)));
    std::vector<float> own(all_biases.size() / 2);
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = all_biases[2 * i + turn];
    layer.put(name + ".bias", formats::make_tensor({}, shape_of(experts, hidden), std::move(own)));
  }
  layer.put("ffn_down_exps.weight",
            take_gpt_oss_matrices(layer, "mlp.experts.down_proj", experts, width, hidden));
  layer.put("ffn_down_exps.bias", layer.take("mlp.experts.down_proj_bias"));
}

void import_gpt_oss(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(kGptOssDefaults);
  if (!config.has("rope_parameters")) config.set_defaults(kGptOssDefaultRope);
  config.allow_only("swiglu_limit", {"7", "7.0"});
  config.allow_only("swiglu_alpha", {"1.702"});
  const Dimensions size = import_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  // Without this key the file could be taken for a published one, which does not round.
  model.set_flag("rope.scaling.yarn_truncate", rope_settings(config).flag("truncate", true));
  // Without a window key the file would say that no layer has one, which llama.cpp cannot load.
  model.set_count("attention.sliding_window", config.count("sliding_window", kMaxContext));
  const std::vector<bool> usual = all_but_every(kGptOssWindowPeriod, size.layers);
  if (config.has("layer_types")) {
    const std::vector<bool> sliding = layers_of_type(config, size.layers, "sliding_attention");
    if (sliding != usual) model.set_flags("attention.sliding_window_pattern", sliding);
  }
  import_embedding(model);
  model.rename("norm", "output_norm");
  const Bias bias = bias_if(config.flag("attention_bias"));
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    layer.rename("self_attn.q_proj", "attn_q", bias);
    layer.rename("self_attn.k_proj", "attn_k", bias);
    layer.rename("self_attn.v_proj", "attn_v", bias);
    layer.rename("self_attn.o_proj", "attn_output", bias);
    layer.put("attn_sinks.weight", layer.take("self_attn.sinks"));
    layer.rename("post_attention_layernorm", "post_attention_norm");
    import_gpt_oss_experts(layer, size.width);
  }
}

Blueprint describe_gpt_oss(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  const ExpertForm form{
      .activation = Activation::clamped_swiglu, .has_biases = true, .bounds = kGptOssBounds};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_attention(layer, size);
    attention.window = read_window(layer, kGptOssWindowPeriod);
    attention.sinks = layer.tensor("attn_sinks.weight", shape_of(size.heads));
    blueprint.add(i, Block{layer.rms_norm("attn_norm", size.width), std::move(attention)});
    Block second{.input_norm = layer.rms_norm("post_attention_norm", size.width)};
    second.body = read_routed_experts(layer, size.width, "expert_feed_forward_length", form);
    blueprint.add(i, std::move(second));
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

}  // namespace

std::vector<Architecture> gpt_oss_family() {
  return {{.model_type = "gpt_oss",
           .name = "gpt-oss",
           .import_folder = import_gpt_oss,
           .describe = describe_gpt_oss,
           .keeps_fp4 = true}};
}

}  // namespace lockstep::model
