// LFM2, dense or with experts, the text part of LFM2-VL, and LFM3. Each layer is
//
//   x += mixer(rms_norm(x))                a short gated convolution, or in some layers attention
//   x += down(silu(gate(h)) * up(h))       where h = rms_norm(x), or experts of this form
//
// LFM3 adds a norm to the output of each, and a gate to each attention head. Some of its attention
// layers have a window and a RoPE of their own.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

std::vector<bool> convolution_layers(const Config& config, int layers) {
  if (config.has("layer_types")) return layers_of_type(config, layers, "conv");
  std::vector<bool> marks(layers, config.has("full_attn_idxs"));
  if (!config.has("full_attn_idxs")) return marks;
  for (const int index : config.integers("full_attn_idxs")) {
    if (index >= layers) config.reject("full_attn_idxs", "indexes of layers");
    marks[index] = false;
  }
  return marks;
}

void import_short_convolution(const Importer& layer, int width, int taps) {
  layer.rename("conv.in_proj", "shortconv.in_proj");
  layer.put("shortconv.conv.weight",
            regroup_rows(layer.take("conv.conv.weight", shape_of(width, 1, taps)),
                         shape_of(width, taps)));
  layer.rename("conv.out_proj", "shortconv.out_proj");
}

void import_lfm2_attention(const Importer& layer) {
  layer.rename("self_attn.q_proj", "attn_q");
  layer.rename("self_attn.k_proj", "attn_k");
  layer.rename("self_attn.v_proj", "attn_v");
  layer.rename("self_attn.out_proj", "attn_output");
  layer.rename("self_attn.q_layernorm", "attn_q_norm");
  layer.rename("self_attn.k_layernorm", "attn_k_norm");
}

void import_lfm2_feed_forward(const Importer& layer) {
  // The configuration gives this size only through four keys and a rounding rule.
  const Tensor gate = layer.take("feed_forward.w1.weight");
  layer.set_count("feed_forward_length",
                  static_cast<int>(std::min<std::size_t>(gate.rows(), kMaxHiddenWidth)));
  layer.put("ffn_gate.weight", gate);
  layer.rename("feed_forward.w3", "ffn_up");
  layer.rename("feed_forward.w2", "ffn_down");
}

void import_lfm2_experts(const Importer& layer, int width) {
  const Config& config = layer.config();
  const int hidden = config.count("moe_intermediate_size", kMaxHiddenWidth);
  layer.set_count("expert_feed_forward_length", hidden);
  import_routed_experts(layer, width, hidden,
                        {.router = "feed_forward.gate",
                         .fused_gate_up = "feed_forward.experts.gate_up_proj",
                         .fused_down = "feed_forward.experts.down_proj",
                         .each = "feed_forward.experts",
                         .gate = "w1",
                         .up = "w3",
                         .down = "w2"});
  import_sigmoid_routing(layer,
                         config.flag("use_expert_bias", true) ? "feed_forward.expert_bias" : "");
}

ShortConvolution read_short_convolution(const Reader& layer, int width) {
  const int taps = layer.integer("shortconv.l_cache", 2, kMaxTaps);
  return {.input = layer.unbiased("shortconv.in_proj", 3 * width, width),
          .kernel = layer.tensor("shortconv.conv.weight", shape_of(width, taps)),
          .output = layer.unbiased("shortconv.out_proj", width, width)};
}

/// Writes the sizes and the convolutions' number of taps.
Dimensions import_lfm_dimensions(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 128000, "norm_eps": 1e-5})");
  config.set_defaults(config.flag("tie_embedding", true) ? R"({"tie_word_embeddings": true})"
                                                         : R"({"tie_word_embeddings": false})");
  config.allow_only("conv_bias", {"false"});
  const Dimensions size = import_dimensions(model, "norm_eps");
  model.set_count("shortconv.l_cache", config.integer("conv_L_cache", 2, kMaxTaps));
  return size;
}

/// The first `dense_layers` have a feed-forward network, and the others experts.
void import_lfm_layers(const Importer& model, const Dimensions& size,
                       const std::vector<bool>& convolves, int dense_layers,
                       void (*import_attention)(const Importer& layer)) {
  std::vector<std::int32_t> kv_heads;
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    kv_heads.push_back(convolves[i] ? 0 : size.kv_heads);
    layer.rename("operator_norm", "attn_norm");
    if (convolves[i]) {
      import_short_convolution(layer, size.width, model.config().count("conv_L_cache", kMaxTaps));
    } else {
      import_attention(layer);
    }
    layer.rename("ffn_norm", "ffn_norm");
    if (i < dense_layers) {
      import_lfm2_feed_forward(layer);
    } else {
      import_lfm2_experts(layer, size.width);
    }
  }
  model.set_counts("attention.head_count_kv", kv_heads);
}

void import_lfm2_with(const Importer& model, int dense_layers) {
  model.config().set_defaults(
      R"({"rope_theta": 1e6, "num_key_value_heads": 8, "conv_L_cache": 3})");
  const Dimensions size = import_lfm_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  import_embedding(model);
  model.rename("embedding_norm", "token_embd_norm");  // the final norm, despite both names
  import_lfm_layers(model, size, convolution_layers(model.config(), size.layers), dense_layers,
                    import_lfm2_attention);
}

void import_lfm2(const Importer& model) { import_lfm2_with(model, kMaxLayers); }

void import_lfm2_vl(const Importer& model) {
  model.config().allow_only("text_model_type", {"lfm2"});
  require_published_code(model.config(), "modeling_lfm2_vl.Lfm2Vl");
  import_lfm2(model);
  model.ignore("vision_tower.");
  model.ignore("multi_modal_projector.");
}

void import_lfm2_moe(const Importer& model) {
  Config& config = model.config();
  require_published_code(config, "modeling_lfm2_moe.Lfm2Moe");
  config.set_defaults(R"({"num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4,
                          "moe_intermediate_size": 1792, "intermediate_size": 7168})");
  const int dense_layers = config.integer("num_dense_layers", 0, kMaxLayers);
  model.set_count("leading_dense_block_count", dense_layers);
  model.set_count("feed_forward_length", config.count("intermediate_size", kMaxHiddenWidth));
  import_lfm2_with(model, dense_layers);
}

void import_lfm3_attention(const Importer& layer) {
  import_normed_attention(layer);
  if (!layer.config().flag("use_attention_gate", true)) return;
  const bool is_renamed = layer.has("self_attn.g_proj.weight");
  layer.rename(is_renamed ? "self_attn.g_proj" : "self_attn.gate_proj", "attn_gate");
}

std::vector<std::string> lfm3_layer_types(const Config& config, int layers) {
  std::vector<std::string> types(layers, "conv");
  for (int i = 2; i < layers; i += 2)
    types[i] = i % 4 == 2 ? "full_attention" : "sliding_attention";
  if (config.has("layer_types")) types = config.texts("layer_types");
  if (std::ssize(types) != layers) config.reject("layer_types", fmt::format("{} types", layers));
  for (const std::string& type : types) {
    if (type == "conv" || type == "full_attention" || type == "sliding_attention") continue;
    config.reject("layer_types",
                  fmt::format("conv, full_attention or sliding_attention, not {:.100}", type),
                  ErrorKind::unsupported);
  }
  return types;
}

void import_lfm3(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({
    "num_key_value_heads": 4, "head_dim": 128, "conv_L_cache": 7, "sliding_window": 256,
    "rope_parameters": {
      "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
                         "partial_rotary_factor": 0.5},
      "sliding_attention": {"rope_theta": 1e4}}})");
  const Dimensions size = import_lfm_dimensions(model);
  import_proportional_rope(model, size.head_size);
  import_sliding_rope(model, 1e6);
  import_embedding(model);
  model.rename("embedding_norm", "output_norm");

  std::vector<bool> convolves;
  std::vector<bool> slides;
  for (const std::string& type : lfm3_layer_types(config, size.layers)) {
    convolves.push_back(type == "conv");
    slides.push_back(type == "sliding_attention");
  }
  model.set_count("attention.sliding_window", config.count("sliding_window", kMaxContext));
  model.set_flags("attention.sliding_window_pattern", slides);
  import_lfm_layers(model, size, convolves, size.layers, import_lfm3_attention);
  for (int i = 0; i < size.layers && config.flag("use_sandwich_norm", true); ++i) {
    model.layer(i).rename("post_operator_norm", "post_attention_norm");
    model.layer(i).rename("post_ffn_norm", "post_ffw_norm");
  }
}

Block read_lfm_mixer(const Reader& layer, const Dimensions& size) {
  Block mixer{.input_norm = layer.rms_norm("attn_norm", size.width)};
  if (layer.integer("attention.head_count_kv", 0, kMaxHeads) == 0) {
    mixer.body = read_short_convolution(layer, size.width);
  } else {
    Attention attention = read_normed_attention(layer, size);
    attention.window = read_window(layer);
    mixer.body = std::move(attention);
  }
  return mixer;
}

Blueprint describe_lfm2(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  const int dense_layers = model.architecture() == "lfm2moe"
                               ? model.count_or_zero("leading_dense_block_count", kMaxLayers)
                               : size.layers;
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    blueprint.add(i, read_lfm_mixer(layer, size));
    Block second;
    if (i < dense_layers) {
      second.body = read_feed_forward(layer, size.width);
    } else {
      second.body = read_experts(layer, size.width, "expert_feed_forward_length",
                                 read_routing(layer, {.scores = Routing::Scores::sigmoid}), {});
    }
    second.input_norm = layer.rms_norm("ffn_norm", size.width);
    blueprint.add(i, std::move(second));
  }
  blueprint.final_norm = model.rms_norm("token_embd_norm", size.width);
  return blueprint;
}

Blueprint describe_lfm3(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {
      read_rope(model, size.head_size, RopePairing::halves),
      read_plain_rope(model, size.head_size, RopePairing::halves, "rope.freq_base_swa")};
  const bool has_output_norms = model.layer(0).has("post_attention_norm.weight");
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Block mixer = read_lfm_mixer(layer, size);
    if (auto* attention = std::get_if<Attention>(&mixer.body)) {
      attention->rope = attention->window > 0 ? 1 : 0;
      if (layer.has("attn_gate.weight")) {
        attention->gate = layer.unbiased("attn_gate", size.heads, size.width);
      }
    }
    Block second{.input_norm = layer.rms_norm("ffn_norm", size.width)};
    second.body = read_feed_forward(layer, size.width);
    if (has_output_norms) {
      mixer.output_norm = layer.rms_norm("post_attention_norm", size.width);
      second.output_norm = layer.rms_norm("post_ffw_norm", size.width);
    }
    blueprint.add(i, std::move(mixer));
    blueprint.add(i, std::move(second));
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

constexpr std::string_view kLfm2CodeSettings[] = {"auto_map"};

}  // namespace

std::vector<Architecture> lfm2_family() {
  return {
      {"lfm2", "lfm2", import_lfm2, describe_lfm2},
      {"lfm2_moe", "lfm2moe", import_lfm2_moe, describe_lfm2, kLfm2CodeSettings},
      {"lfm2_vl", "lfm2", import_lfm2_vl, describe_lfm2, kLfm2CodeSettings},
      {"lfm3", "lfm3", import_lfm3, describe_lfm3},
  };
}

}  // namespace lockstep::model
