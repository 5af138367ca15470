// The text part of Muse Glimmer. The embeddings are normalised, and each layer is
//
//   x += rms_norm(attention(rms_norm(x)))        with norms on queries and keys, and an output gate
//   x += rms_norm(down(silu(gate(h)) * up(h)))   where h = rms_norm(x)
//
// Three layers in four have a sliding window, and only those have RoPE. The logits are scaled and
// capped.

#include <utility>
#include <vector>

#include "model/arch/architectures.h"
#include "model/arch/llama.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr int kGlimmerWindowPeriod = 4;
// Of the norms on each block's output. GGUF has no key for it.
constexpr float kGlimmerOutputEpsilon = 1e-8F;

constexpr std::string_view kGlimmerDefaults = R"({
  "hidden_size": 6656, "intermediate_size": 19968, "num_hidden_layers": 52,
  "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128,
  "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "sliding_window": 2048,
  "final_logit_softcapping": 20, "qk_scale_factor": 3.87, "output_multiplier": 0.19611613513818404})";
constexpr std::string_view kGlimmerSettings[] = {"final_logit_softcapping"};

/// GGUF has one list for the layers with a window and those with RoPE, so the two must agree.
std::vector<bool> glimmer_sliding_layers(const Config& config, int layers) {
  // By default the last layer and every fourth before it have neither.
  std::vector<bool> usual(layers);
  for (int i = 0; i < layers; ++i) usual[i] = (layers - 1 - i) % kGlimmerWindowPeriod != 0;
  const std::vector<bool> sliding =
      config.has("layer_types") ? layers_of_type(config, layers, "sliding_attention") : usual;
  std::vector<bool> rotated = usual;
  if (config.has("layer_rope_theta")) {
    rotated.clear();
    // transformers looks only at whether a layer's base is 0.
    for (const double base : config["layer_rope_theta"].get<std::vector<double>>()) {
      rotated.push_back(base != 0);
    }
  }
  if (rotated != sliding) {
    config.reject("layer_rope_theta", "0 for exactly the layers of full attention",
                  ErrorKind::unsupported);
  }
  return sliding;
}

void import_glimmer_attention(const Importer& layer, const Dimensions& size) {
  import_llama_attention(layer, size);
  layer.rename("self_attn.gate_proj", "attn_gate");
  // These two norms learn nothing. The first one's weight carries the queries' extra scale.
  layer.put("attn_q_norm.weight",
            constant_vector(size.head_size, layer.config().number("qk_scale_factor")));
  layer.put("attn_k_norm.weight", constant_vector(size.head_size, 1));
}

void import_muse_glimmer(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(kGlimmerDefaults);
  config.allow_only("hidden_activation", {"silu"});
  if (static_cast<float>(config.number("post_norm_eps", kGlimmerOutputEpsilon)) !=
      kGlimmerOutputEpsilon) {
    config.reject("post_norm_eps", "1e-8", ErrorKind::unsupported);
  }
  const Dimensions size = import_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  model.set_number("final_logit_softcapping", config.number("final_logit_softcapping"));
  model.set_number("logit_scale", config.number("output_multiplier"));
  model.set_count("attention.sliding_window", config.count("sliding_window", kMaxContext));
  model.set_flags("attention.sliding_window_pattern", glimmer_sliding_layers(config, size.layers));
  import_embedding(model);
  model.rename("norm", "output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    // A layer's norms store their weights as offsets from 1, and the final norm does not.
    const auto put_norm = [&](std::string_view from, std::string_view to) {
      layer.put(to, map_values(layer.take(from), [](float offset) { return offset + 1; }));
    };
    put_norm("input_layernorm.weight", "attn_norm.weight");
    import_glimmer_attention(layer, size);
    put_norm("post_attention_layernorm.weight", "post_attention_norm.weight");
    put_norm("pre_feedforward_layernorm.weight", "ffn_norm.weight");
    import_feed_forward(layer);
    put_norm("post_feedforward_layernorm.weight", "post_ffw_norm.weight");
  }
  for (const char* part : {"vision_tower.", "vision_adapter.", "vision_projection."}) {
    model.ignore(part);
  }
}

Blueprint describe_muse_glimmer(const Reader& model) {
  const Dimensions size = read_dimensions(model, {"final_logit_softcapping", "logit_scale"});
  Blueprint blueprint = read_embedding(model, size);
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  blueprint.embedding_norm = {.weight = constant_vector(size.width, 1),
                              .epsilon = blueprint.final_norm.epsilon};
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::adjacent)};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_normed_attention(layer, size);
    attention.gate = layer.unbiased("attn_gate", size.heads * size.head_size, size.width);
    attention.window = read_window(layer, kGlimmerWindowPeriod);
    attention.rope = attention.window > 0 ? 0 : -1;
    const auto add = [&](std::string_view before, auto body, std::string_view after) {
      Block block{layer.rms_norm(before, size.width), std::move(body)};
      block.output_norm = layer.rms_norm(after, size.width);
      block.output_norm.epsilon = kGlimmerOutputEpsilon;
      blueprint.add(i, std::move(block));
    };
    add("attn_norm", std::move(attention), "post_attention_norm");
    add("ffn_norm", read_feed_forward(layer, size.width), "post_ffw_norm");
  }
  blueprint.logit_scale = model.positive("logit_scale");
  blueprint.logit_soft_cap = model.positive_unless_zero("final_logit_softcapping", 0);
  return blueprint;
}

}  // namespace

std::vector<Architecture> muse_glimmer_family() {
  return reordered_by(reorder_llama, {{"muse_glimmer", "muse-glimmer", import_muse_glimmer,
                                       describe_muse_glimmer, kGlimmerSettings}});
}

}  // namespace lockstep::model
