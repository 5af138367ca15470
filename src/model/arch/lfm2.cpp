// LFM2. Each layer is
//
//   x += mixer(rms_norm(x))                a short gated convolution, or in some layers attention
//   x += down(silu(gate(h)) * up(h))       where h = rms_norm(x)

#include <algorithm>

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

ShortConvolution read_short_convolution(const Reader& layer, int width) {
  const int taps = layer.integer("shortconv.l_cache", 2, kMaxTaps);
  return {.input = layer.unbiased("shortconv.in_proj", 3 * width, width),
          .kernel = layer.tensor("shortconv.conv.weight", shape_of(width, taps)),
          .output = layer.unbiased("shortconv.out_proj", width, width)};
}

void import_lfm2(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6,
                          "num_key_value_heads": 8, "conv_L_cache": 3})");
  config.set_defaults(config.flag("tie_embedding", true) ? R"({"tie_word_embeddings": true})"
                                                         : R"({"tie_word_embeddings": false})");
  config.allow_only("conv_bias", {"false"});
  const Dimensions size = import_dimensions(model, "norm_eps");
  const int taps = config.integer("conv_L_cache", 2, kMaxTaps);
  model.set_count("shortconv.l_cache", taps);
  import_whole_head_rope(model, size.head_size);
  import_embedding(model);
  model.rename("embedding_norm", "token_embd_norm");  // the final norm, despite both names

  const std::vector<bool> convolves = convolution_layers(config, size.layers);
  std::vector<std::int32_t> kv_heads;
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    kv_heads.push_back(convolves[i] ? 0 : size.kv_heads);
    layer.rename("operator_norm", "attn_norm");
    if (convolves[i]) {
      import_short_convolution(layer, size.width, taps);
    } else {
      import_lfm2_attention(layer);
    }
    layer.rename("ffn_norm", "ffn_norm");
    import_lfm2_feed_forward(layer);
  }
  model.set_counts("attention.head_count_kv", kv_heads);
}

Blueprint describe_lfm2(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Block mixer{.input_norm = layer.rms_norm("attn_norm", size.width)};
    if (layer.integer("attention.head_count_kv", 0, kMaxHeads) == 0) {
      mixer.body = read_short_convolution(layer, size.width);
    } else {
      Attention attention = read_normed_attention(layer, size);
      attention.window = read_window(layer);
      mixer.body = std::move(attention);
    }
    blueprint.add(i, std::move(mixer));
    FeedForward network = read_feed_forward(layer, size.width);
    blueprint.add(i, Block{layer.rms_norm("ffn_norm", size.width), std::move(network)});
  }
  blueprint.final_norm = model.rms_norm("token_embd_norm", size.width);
  return blueprint;
}

}  // namespace

std::vector<Architecture> lfm2_family() {
  return {
      {"lfm2", "lfm2", import_lfm2, describe_lfm2},
  };
}

}  // namespace lockstep::model
