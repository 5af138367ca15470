// Gemma 3, or the text part of it. The embedding is scaled by sqrt(width), and each layer is
//
//   x += rms_norm(attention(rms_norm(x)))        with an RMS norm on each query and key
//   x += rms_norm(down(gelu(gate(h)) * up(h)))   where h = rms_norm(x)
//
// Five layers in six have a sliding window, and a RoPE base of their own. EmbeddingGemma is the
// same network as an encoder, in which a token sees in both directions.

#include <fmt/format.h>

#include <cmath>

#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr int kGemmaWindowPeriod = 6;
constexpr std::string_view kEmbeddingGemma = "gemma-embedding";

// The multimodal files leave out whatever equals these.
constexpr std::string_view kGemmaDefaults = R"({
  "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
  "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
  "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6,
  "rope_theta": 1e6, "rope_local_base_freq": 1e4})";

void import_gemma_windows(const Importer& model, int layers) {
  const Config& config = model.config();
  import_windows(model,
                 config.has("layer_types")
                     ? layers_of_type(config, layers, "sliding_attention")
                     : all_but_every(config.count("sliding_window_pattern", kMaxLayers), layers));
  import_sliding_rope(model, config.number("rope_local_base_freq"));
}

/// llama.cpp's files do not hold the scale. It knows the 27B model, which differs, by its depth.
float gemma_attention_scale(const Reader& model, const Dimensions& size) {
  const int divisor = size.layers == 62 ? size.width / size.heads : size.head_size;
  return model.positive("attention.scale", 1 / std::sqrt(static_cast<float>(divisor)));
}

/// Ollama's first converter gave the 1B model a soft cap of 30 that it does not have. Ollama knows
/// that file by its 26 layers, and ignores the cap.
bool has_stray_soft_cap(const Reader& model, const Dimensions& size) {
  return model.has_key("rope.global.freq_base") && size.layers == 26 &&
         model.number("final_logit_softcapping", 0) == 30;
}

std::string_view gemma3_name(const Config& config) {
  return config.flag("use_bidirectional_attention") ? kEmbeddingGemma : "gemma3";
}

void import_gemma3(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(kGemmaDefaults);
  config.allow_only("hidden_activation", {"gelu_pytorch_tanh"});
  if (gemma3_name(config) == kEmbeddingGemma) model.set_flag("attention.causal", false);
  const Dimensions size = import_dimensions(model);
  model.set_number("attention.scale", 1 / std::sqrt(config.number("query_pre_attn_scalar")));
  import_whole_head_rope(model, size.head_size);
  import_gemma_windows(model, size.layers);
  import_embedding(model);
  model.rename("norm", "output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    import_normed_attention(layer);
    layer.rename("post_attention_layernorm", "post_attention_norm");
    layer.rename("pre_feedforward_layernorm", "ffn_norm");
    import_feed_forward(layer);
    layer.rename("post_feedforward_layernorm", "post_ffw_norm");
  }
  model.add_one_to_norms();
  model.ignore("vision_tower.");
  model.ignore("multi_modal_projector.");
}

Blueprint describe_gemma3(const Reader& model) {
  const Dimensions size = read_dimensions(model, {"final_logit_softcapping", "attention.causal"});
  const bool causal = model.architecture() != kEmbeddingGemma;
  if (model.flag("attention.causal", causal) != causal) {
    model.reject("attention.causal", fmt::to_string(!causal), fmt::to_string(causal),
                 ErrorKind::unsupported);
  }
  if (!has_stray_soft_cap(model, size)) model.allow_only("final_logit_softcapping", 0);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.embedding_scale = std::sqrt(static_cast<float>(size.width));
  blueprint.ropes = {
      read_rope(model, size.head_size, RopePairing::halves),
      read_plain_rope(model, size.head_size, RopePairing::halves, "rope.freq_base_swa")};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_normed_attention(layer, size);
    attention.scale = gemma_attention_scale(model, size);
    const int window = read_window(layer, kGemmaWindowPeriod);
    attention.window = causal ? window : window_of_span(window);
    attention.causal = causal;
    attention.joins_pictures = causal;
    attention.rope = attention.window > 0 ? 1 : 0;
    const auto add = [&](std::string_view before, auto body, std::string_view after) {
      Block block{layer.rms_norm(before, size.width), std::move(body)};
      block.output_norm = layer.rms_norm(after, size.width);
      blueprint.add(i, std::move(block));
    };
    add("attn_norm", std::move(attention), "post_attention_norm");
    add("ffn_norm", read_feed_forward(layer, size.width, Activation::gelu_tanh), "post_ffw_norm");
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  if (!causal) blueprint.head = {};
  return blueprint;
}

}  // namespace

std::vector<Architecture> gemma3_family() {
  return {
      {"gemma3", "gemma3", import_gemma3, describe_gemma3, {}, gemma3_name},
      {"gemma3_text", "gemma3", import_gemma3, describe_gemma3, {}, gemma3_name},
      {"gemma3_text", kEmbeddingGemma, import_gemma3, describe_gemma3, {}, gemma3_name},
  };
}

}  // namespace lockstep::model
