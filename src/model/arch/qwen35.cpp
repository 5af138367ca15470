// The text part of Qwen3.5, dense or with experts. Each layer is
//
//   x += mixer(rms_norm(x))           a gated delta net; in every fourth layer, gated attention
//   x += feed_forward(rms_norm(x))    SwiGLU, or SwiGLU experts beside a gated shared one
//
// One more attention layer may follow, as a multi-token prediction head.

#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kQwen35Defaults = R"({
  "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 256,
  "partial_rotary_factor": 0.25, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
  "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
  "linear_num_value_heads": 32})";

std::vector<int> qwen35_sections() { return {11, 11, 10}; }

void import_qwen35_rope(const Importer& model, int head_size) {
  const Config settings = rope_settings(model.config());
  const Config& owner = settings.has("partial_rotary_factor") ? settings : model.config();
  const double share = owner.number("partial_rotary_factor");
  if (share <= 0 || share > 1) owner.reject("partial_rotary_factor", "a number in (0, 1]");
  import_rope(model, static_cast<int>(head_size * share));
  import_rope_sections(model, qwen35_sections());
}

void import_qwen35_draft_head(const Importer& model, const Dimensions& size) {
  add_head_to_counts(model, size.layers);
  ignore_further_heads(model, "mtp_num_hidden_layers", "mtp.layers.", 0);
  const Importer head = model.layer(size.layers, "mtp.");
  head.rename("pre_fc_norm_embedding", "nextn.enorm");
  head.rename("pre_fc_norm_hidden", "nextn.hnorm");
  head.rename("fc", "nextn.eh_proj");
  head.rename("norm", "nextn.shared_head_norm");
  const Importer layer = model.layer(size.layers, "mtp.layers.0.");
  layer.rename("input_layernorm", "attn_norm");
  import_normed_attention(layer);
  layer.rename("post_attention_layernorm", "post_attention_norm");
  import_feed_forward_or_experts(layer, size.width);
}

bool is_delta_layer(const Reader& layer) {
  const int period = layer.count("full_attention_interval", kMaxLayers + 1, 4);
  return layer.flag("attention.recurrent_layers", (layer.layer_index() + 1) % period != 0);
}

Block read_qwen35_mixer(const Reader& layer, const Dimensions& size, bool recurrent) {
  Block mixer{.input_norm = layer.rms_norm("attn_norm", size.width)};
  if (recurrent) {
    mixer.body = read_delta_net(layer, size.width);
  } else {
    mixer.body = read_normed_attention(layer, size, Queries::gated);
  }
  return mixer;
}

void import_qwen35(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(kQwen35Defaults);
  config.allow_only("hidden_act", {"silu", "swish"});
  config.allow_only("attention_bias", {"false"});
  config.allow_only("attn_output_gate", {"true"});
  const Dimensions size = import_dimensions(model);
  import_qwen35_rope(model, size.head_size);
  import_embedding(model);
  model.rename("norm", "output_norm");

  const int period = config.count("full_attention_interval", kMaxLayers);
  std::vector<bool> recurrent = config.has("layer_types")
                                    ? layers_of_type(config, size.layers, "linear_attention")
                                    : all_but_every(period, size.layers);
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    if (recurrent[i]) {
      import_delta_net(layer, size.width);
    } else {
      import_normed_attention(layer);
    }
    layer.rename("post_attention_layernorm", "post_attention_norm");
    import_feed_forward_or_experts(layer, size.width);
  }
  // Older releases of llama.cpp read only the period, and newer ones prefer the list.
  model.set_count("full_attention_interval", period_of(recurrent).value_or(period));
  if (model.has("mtp.fc.weight")) {
    import_qwen35_draft_head(model, size);
    recurrent.push_back(false);
  }
  model.set_flags("attention.recurrent_layers", recurrent);
  model.add_one_to_norms(/*except=*/"ssm_norm.weight");
  model.ignore("visual.");
}

Blueprint describe_qwen35(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  const int layers = layers_before_head(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  read_rope_sections(model, qwen35_sections(), blueprint.ropes.front());
  for (int i = 0; i < layers; ++i) {
    const Reader layer = model.layer(i);
    blueprint.add(i, read_qwen35_mixer(layer, size, is_delta_layer(layer)));
    blueprint.add(i, read_feed_forward_or_experts(layer, size.width, "post_attention_norm"));
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  if (const std::optional<Reader> head = find_draft_head(model)) {
    blueprint.draft_head =
        read_draft_head(*head, blueprint, read_qwen35_mixer(*head, size, /*recurrent=*/false),
                        read_feed_forward_or_experts(*head, size.width, "post_attention_norm"));
  }
  return blueprint;
}

}  // namespace

std::vector<Architecture> qwen35_family() {
  return reordered_by(reorder_delta_net,
                      {
                          {"qwen3_5", "qwen35", import_qwen35, describe_qwen35},
                          {"qwen3_5_text", "qwen35", import_qwen35, describe_qwen35},
                          {"qwen3_5_moe", "qwen35moe", import_qwen35, describe_qwen35},
                          {"qwen3_5_moe_text", "qwen35moe", import_qwen35, describe_qwen35},
                      });
}

}  // namespace lockstep::model
