// Gemma 4, or the text part of it. The embedding is scaled by sqrt(width), and each layer is
//
//   x += rms_norm(attention(rms_norm(x)))   with an RMS norm on each query, key and value
//   x += rms_norm(feed_forward(x))          a gated network, with experts beside it in 26B-A4B
//   x += rms_norm(per_layer_input(x))       in E2B and E4B
//   x *= layer_scalar
//
// Most layers have a sliding window. The others have larger heads, of which RoPE turns a quarter,
// and in the large models one projection gives both their keys and their values. The last layers
// of E2B and E4B have no keys or values: each reads those of the last layer of its kind that has.

#include "model/arch/gemma4.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr int kGemma4WindowPeriod = 6;
constexpr std::string_view kSharedKvLayersKey = "attention.shared_kv_layers";
constexpr std::string_view kPerLayerSizeKey = "embedding_length_per_layer_input";
/// Whether a picture's rows see each other in the sliding layers. llama.cpp has no key for it, and
/// it is so in every published model without per-layer inputs, so only an exception is written.
/// The key lies outside the architecture's, which make up the digest of a model for text.
constexpr std::string_view kJoinsPicturesKey = "lockstep.media.joins_pictures";

// transformers' defaults. The first two sets are where its two classes differ.
constexpr std::string_view kGemma4TowersDefaults = R"({
  "max_position_embeddings": 131072, "sliding_window": 512, "hidden_size_per_layer_input": 256})";
constexpr std::string_view kGemma4UnifiedDefaults = R"({
  "max_position_embeddings": 262144, "sliding_window": 1024,
  "use_bidirectional_attention": "vision"})";
constexpr std::string_view kGemma4Defaults = R"({
  "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
  "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
  "rope_parameters": {"full_attention":
    {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";

/// An absent or null setting counts as 0.
int optional_count(const Config& config, std::string_view key, int max) {
  return config.has(key) ? config.integer(key, 0, max) : 0;
}

int per_layer_size(const Config& config) {
  return optional_count(config, "hidden_size_per_layer_input", kMaxWidth);
}

/// The sizes of the layers of full attention. Published files give them in two `global` settings,
/// and later releases of transformers give them for each layer.
Dimensions full_attention_sizes(const Config& config, const std::vector<bool>& sliding,
                                const Dimensions& usual) {
  Dimensions full = usual;
  if (!config.has("per_layer_config")) {
    full.head_size = config.count("global_head_dim", kMaxHeadSize);
    if (config.flag("attention_k_eq_v") && config.has("num_global_key_value_heads")) {
      full.kv_heads = config.count("num_global_key_value_heads", usual.heads);
    }
    return full;
  }
  const Config by_layer = config.child("per_layer_config");
  std::vector<std::pair<int, int>> sizes(usual.layers, {usual.head_size, usual.kv_heads});
  for (const std::string& key : by_layer.keys()) {
    int layer = 0;  // The keys may have leading zeros.
    while (layer < usual.layers && key != fmt::format("{:0{}}", layer, key.size())) ++layer;
    if (layer == usual.layers) by_layer.reject(key, "the index of a layer as its key");
    const Config own = by_layer.child(key);
    own.allow_keys({"head_dim", "num_key_value_heads"});
    if (own.has("head_dim")) sizes[layer].first = own.count("head_dim", kMaxHeadSize);
    if (own.has("num_key_value_heads")) {
      sizes[layer].second = own.count("num_key_value_heads", usual.heads);
    }
  }
  for (int i = 0; i < usual.layers; ++i) {
    if (sizes[i] == (sliding[i] ? std::pair(usual.head_size, usual.kv_heads) : sizes.back())) {
      continue;
    }
    config.reject("per_layer_config", "the same sizes for all full attention, and no others",
                  ErrorKind::unsupported);
  }
  full.head_size = sizes.back().first;
  full.kv_heads = sizes.back().second;
  return full;
}

/// Writes the windows, the head sizes and the two ropes, and returns which layers slide.
std::vector<bool> import_gemma4_heads(const Importer& model, const Dimensions& size) {
  const Config& config = model.config();
  std::vector<bool> sliding = config.has("layer_types")
                                  ? layers_of_type(config, size.layers, "sliding_attention")
                                  : all_but_every(kGemma4WindowPeriod, size.layers);
  sliding.back() = false;  // as transformers does, whatever the file says
  const Dimensions full = full_attention_sizes(config, sliding, size);
  std::vector<std::int32_t> kv_heads(size.layers);
  for (int i = 0; i < size.layers; ++i) kv_heads[i] = (sliding[i] ? size : full).kv_heads;
  // For this family llama.cpp reads the pattern only as a list.
  model.set_flags("attention.sliding_window_pattern", sliding);
  model.set_count("attention.sliding_window", config.count("sliding_window", kMaxContext));
  model.set_counts("attention.head_count_kv", kv_heads);
  model.set_count("attention.key_length", full.head_size);
  model.set_count("attention.value_length", full.head_size);
  model.set_count("attention.key_length_swa", size.head_size);
  model.set_count("attention.value_length_swa", size.head_size);
  model.set_count("rope.dimension_count_swa", size.head_size);
  config.allow_only("rope_scaling", {});
  import_proportional_rope(model, full.head_size);
  import_sliding_rope(model, 1e4);
  return sliding;
}

void import_gemma4_attention(const Importer& layer, bool is_sliding, bool shares_kv) {
  layer.rename("input_layernorm", "attn_norm");
  layer.rename("self_attn.q_proj", "attn_q");
  layer.rename("self_attn.q_norm", "attn_q_norm");
  if (shares_kv) {
    // The published checkpoints hold these, though nothing uses them.
    for (const char* name :
         {"self_attn.k_proj.weight", "self_attn.v_proj.weight", "self_attn.k_norm.weight"}) {
      if (layer.has(name)) layer.take(name);
    }
  } else {
    layer.rename("self_attn.k_proj", "attn_k");
    layer.rename("self_attn.k_norm", "attn_k_norm");
    if (is_sliding || !layer.config().flag("attention_k_eq_v")) {
      layer.rename("self_attn.v_proj", "attn_v");
    }
  }
  layer.rename("self_attn.o_proj", "attn_output");
  layer.rename("post_attention_layernorm", "post_attention_norm");
}

void import_gemma4_experts(const Importer& layer, int width) {
  const Config& config = layer.config();
  const int hidden = config.count(
      config.has("moe_intermediate_size") ? "moe_intermediate_size" : "expert_intermediate_size",
      kMaxHiddenWidth);
  layer.set_count("expert_feed_forward_length", hidden);
  // Google fuses the experts, and tools that quantise them save them one by one.
  import_routed_experts(layer, width, hidden,
                        {.router = "router.proj",
                         .fused_gate_up = "experts.gate_up_proj",
                         .fused_down = "experts.down_proj",
                         .each = "experts"});
  layer.put("ffn_gate_inp.scale", layer.take("router.scale"));
  layer.put("ffn_down_exps.scale", layer.take("router.per_expert_scale"));
  layer.rename("pre_feedforward_layernorm_2", "pre_ffw_norm_2");
  layer.rename("post_feedforward_layernorm_1", "post_ffw_norm_1");
  layer.rename("post_feedforward_layernorm_2", "post_ffw_norm_2");
}

/// All but `kv_source`, which the caller sets if the layer `shares_kv`.
Attention read_gemma4_attention(const Reader& layer, const Dimensions& size, int sliding_head_size,
                                bool shares_kv) {
  const int window = read_window(layer, kGemma4WindowPeriod);
  const int head_size = window > 0 ? sliding_head_size : size.head_size;
  const int kv_heads = layer.count("attention.head_count_kv", size.heads, size.heads);
  if (size.heads % kv_heads != 0) {
    layer.reject("attention.head_count_kv", fmt::to_string(kv_heads),
                 fmt::format("a divisor of the {} query heads", size.heads));
  }
  const int queries = size.heads * head_size;
  const int keys = kv_heads * head_size;
  Attention attention{.heads = size.heads,
                      .kv_heads = kv_heads,
                      .head_size = head_size,
                      .value_size = head_size,
                      .output = layer.unbiased("attn_output", size.width, queries),
                      .query_norm = layer.rms_norm("attn_q_norm", head_size),
                      .rope = window > 0 ? 1 : 0,
                      .scale = 1,
                      .window = window};
  const bool is_fused = layer.has("attn_qkv.weight");
  const Linear first = is_fused ? layer.unbiased("attn_qkv", queries + 2 * keys, size.width)
                                : layer.unbiased("attn_q", queries, size.width);
  attention.query = is_fused ? slice_outputs(first, 0, queries) : first;
  if (shares_kv) {
    // Converters pass on the checkpoint's unused tensors.
    if (layer.has("attn_k.weight")) layer.unbiased("attn_k", keys, size.width);
    if (layer.has("attn_v.weight")) layer.unbiased("attn_v", keys, size.width);
    layer.optional_tensor("attn_k_norm.weight", shape_of(head_size));
    return attention;
  }
  if (is_fused) {
    attention.key = slice_outputs(first, queries, keys);
    attention.value = slice_outputs(first, queries + keys, keys);
  } else {
    attention.key = layer.unbiased("attn_k", keys, size.width);
    attention.value =
        layer.has("attn_v.weight") ? layer.unbiased("attn_v", keys, size.width) : attention.key;
  }
  attention.key_norm = layer.rms_norm("attn_k_norm", head_size);
  attention.value_norm = {
      .weight = formats::make_tensor("ones", shape_of(head_size), std::vector(head_size, 1.0F)),
      .epsilon = attention.key_norm.epsilon};
  return attention;
}

DenseAndExperts read_gemma4_experts(const Reader& layer, int width) {
  DenseAndExperts both{.dense_norm = layer.rms_norm("ffn_norm", width),
                       .dense = FeedForward{.activation = Activation::gelu_tanh},
                       .dense_output_norm = layer.rms_norm("post_ffw_norm_1", width),
                       .experts_norm = layer.rms_norm("pre_ffw_norm_2", width),
                       .experts = read_routed_experts(layer, width, "expert_feed_forward_length"),
                       .experts_output_norm = layer.rms_norm("post_ffw_norm_2", width)};
  const int hidden = layer.count("feed_forward_length", kMaxHiddenWidth);
  both.dense.gate = layer.unbiased("ffn_gate", hidden, width);
  both.dense.up = layer.unbiased("ffn_up", hidden, width);
  both.dense.down = layer.unbiased("ffn_down", width, hidden);
  for (FeedForward& expert : both.experts.experts) expert.activation = Activation::gelu_tanh;
  // The router's norm has the weight scale / sqrt(width).
  std::vector<float> weight =
      formats::to_floats(layer.tensor("ffn_gate_inp.scale", shape_of(width)));
  for (float& value : weight) value /= std::sqrt(static_cast<float>(width));
  both.router_norm = {.weight = formats::make_tensor("router", shape_of(width), std::move(weight)),
                      .epsilon = both.dense_norm.epsilon};
  return both;
}

Block read_gemma4_feed_forward(const Reader& layer, int width) {
  Block block{.output_norm = layer.rms_norm("post_ffw_norm", width)};
  if (layer.has("ffn_gate_inp.weight")) {
    block.body = read_gemma4_experts(layer, width);
  } else {
    block.input_norm = layer.rms_norm("ffn_norm", width);
    block.body = read_feed_forward(layer, width, Activation::gelu_tanh);
  }
  return block;
}

/// `inputs` is the size of one layer's input.
Block read_per_layer_input(const Reader& model, const Dimensions& size, int index, int inputs) {
  const Reader layer = model.layer(index);
  const Linear all = model.unbiased("per_layer_model_proj", size.layers * inputs, size.width);
  PerLayerInput body{.gate = layer.unbiased("inp_gate", inputs, size.width),
                     .projection = slice_outputs(all, index * inputs, inputs),
                     .norm = model.rms_norm("per_layer_proj_norm", inputs),
                     .down = layer.unbiased("proj", size.width, inputs),
                     .column = index * inputs,
                     .table_scale = std::sqrt(static_cast<float>(inputs)),
                     .scale = std::sqrt(0.5F)};
  // The model divides the projection by sqrt(width) first, which to a norm is a larger epsilon.
  body.norm.epsilon *= static_cast<float>(size.width);
  return {.body = std::move(body), .output_norm = layer.rms_norm("post_norm", size.width)};
}

void import_gemma4(const Importer& model) {
  import_gemma4_text(model, Gemma4Keys::own);
  const Config& config = model.config();
  const bool joins_pictures = !config.is_absent_or("use_bidirectional_attention", "false");
  if (joins_pictures != (per_layer_size(config) == 0)) {
    model.metadata().set(kJoinsPicturesKey, joins_pictures);
  }
  for (const char* part :
       {"vision_tower.", "audio_tower.", "embed_vision.", "embed_audio.", "vision_embedder."}) {
    model.ignore(part);
  }
}

Blueprint describe_gemma4(const Reader& model) {
  return describe_gemma4_text(model, Gemma4Keys::own);
}

}  // namespace

Dimensions import_gemma4_text(const Importer& model, Gemma4Keys keys) {
  Config& config = model.config();
  const bool is_unified = config.text("model_type").starts_with("gemma4_unified");
  config.set_defaults(is_unified ? kGemma4UnifiedDefaults : kGemma4TowersDefaults);
  config.set_defaults(kGemma4Defaults);
  config.allow_only("hidden_activation", {"gelu_pytorch_tanh"});
  config.allow_only("attention_bias", {"false"});
  const Dimensions size = import_dimensions(model);
  const std::vector<bool> sliding = import_gemma4_heads(model, size);
  const int shared = keys == Gemma4Keys::own
                         ? optional_count(config, "num_kv_shared_layers", size.layers - 1)
                         : size.layers;
  const int per_layer = per_layer_size(config);
  model.set_count(kSharedKvLayersKey, shared);
  model.set_count(kPerLayerSizeKey, per_layer);
  // llama.cpp takes a missing cap for 30.
  model.set_number("final_logit_softcapping", config.number("final_logit_softcapping", 0));
  import_embedding(model);
  model.rename("norm", "output_norm");
  if (per_layer > 0) {
    model.rename("embed_tokens_per_layer", "per_layer_token_embd");
    model.rename("per_layer_model_projection", "per_layer_model_proj");
    model.rename("per_layer_projection_norm", "per_layer_proj_norm");
  }
  std::vector<std::int32_t> hidden(size.layers, config.count("intermediate_size", kMaxHiddenWidth));
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    const bool shares_kv = i >= size.layers - shared;
    if (shares_kv && config.flag("use_double_wide_mlp")) hidden[i] *= 2;
    import_gemma4_attention(layer, sliding[i], shares_kv);
    layer.rename("pre_feedforward_layernorm", "ffn_norm");
    import_feed_forward(layer);
    if (config.flag("enable_moe_block")) import_gemma4_experts(layer, size.width);
    layer.rename("post_feedforward_layernorm", "post_ffw_norm");
    if (per_layer > 0) {
      layer.rename("per_layer_input_gate", "inp_gate");
      layer.rename("per_layer_projection", "proj");
      layer.rename("post_per_layer_input_norm", "post_norm");
    }
    layer.put("layer_output_scale.weight", layer.take("layer_scalar"));
  }
  model.set_counts("feed_forward_length", hidden);
  return size;
}

Blueprint describe_gemma4_text(const Reader& model, Gemma4Keys keys) {
  const Dimensions size = read_dimensions(model, {"final_logit_softcapping"});
  const int sliding_head_size = model.count("attention.key_length_swa", kMaxHeadSize);
  model.allow_only("attention.value_length_swa", static_cast<float>(sliding_head_size));
  const bool has_keys = keys == Gemma4Keys::own;
  const int shared = model.count_or_zero(kSharedKvLayersKey, size.layers - (has_keys ? 1 : 0));
  // In an assistant's file, 0 stands for all the layers.
  if (!has_keys && shared != 0) {
    model.allow_only(kSharedKvLayersKey, static_cast<float>(size.layers));
  }
  const int inputs = model.integer(kPerLayerSizeKey, 0, kMaxHiddenWidth / size.layers);

  Blueprint blueprint = read_embedding(model, size);
  blueprint.embedding_scale = std::sqrt(static_cast<float>(size.width));
  blueprint.logit_soft_cap = model.positive_unless_zero("final_logit_softcapping", 0);
  if (inputs > 0) {
    blueprint.per_layer_embedding = model.tensor(
        "per_layer_token_embd.weight", shape_of(blueprint.vocabulary_size, size.layers * inputs));
  }
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves),
                     read_plain_rope(model, sliding_head_size, RopePairing::halves,
                                     "rope.freq_base_swa", "rope.dimension_count_swa")};
  const bool joins_pictures = model.metadata().find<bool>(kJoinsPicturesKey).value_or(inputs == 0);
  int last_with_kv[] = {-1, -1};  // a block, for each of the two ropes
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    const bool shares_kv = !has_keys || i >= size.layers - shared;
    Attention attention = read_gemma4_attention(layer, size, sliding_head_size, shares_kv);
    attention.joins_pictures = joins_pictures && attention.window > 0;
    int& source = last_with_kv[attention.rope];
    if (!shares_kv) {
      source = static_cast<int>(blueprint.blocks.size());
    } else if (source >= 0) {
      attention.kv_source = source;
    } else if (has_keys) {
      model.reject(kSharedKvLayersKey, fmt::to_string(shared),
                   fmt::format("few enough to leave layer {} one of its kind to read", i));
    }
    blueprint.add(i, {layer.rms_norm("attn_norm", size.width), std::move(attention),
                      layer.rms_norm("post_attention_norm", size.width)});
    blueprint.add(i, read_gemma4_feed_forward(layer, size.width));
    if (inputs > 0) blueprint.add(i, read_per_layer_input(model, size, i, inputs));
    if (const Tensor scalar = layer.optional_tensor("layer_output_scale.weight", {1})) {
      blueprint.blocks.back().sum_scale = formats::to_floats(scalar).front();
    }
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

std::vector<Architecture> gemma4_family() {
  std::vector<Architecture> rows;
  for (const char* type : {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"}) {
    rows.push_back({type, "gemma4", import_gemma4, describe_gemma4, kGemma4Settings});
  }
  return rows;
}

}  // namespace lockstep::model
