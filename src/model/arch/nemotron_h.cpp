// Nemotron-H, which includes Nemotron Nano 2 and Nemotron 3. Each layer is a single block,
//
//   x += mixer(rms_norm(x))
//
// whose mixer is one of these:
//
//   M   Mamba2
//   *   attention, without RoPE
//   -   down(relu(up(h))^2)
//   E   experts of that form, perhaps in a narrower latent space, beside a shared one
//
// A multi-token prediction head of attention and experts may follow.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kNemotronDefaults = R"({
  "max_position_embeddings": 4096, "layer_norm_epsilon": 1e-5, "num_key_value_heads": 8,
  "head_dim": 128, "ssm_state_size": 128, "mamba_num_heads": 128, "mamba_head_dim": 64,
  "n_groups": 8, "conv_kernel": 4, "n_routed_experts": 8, "num_experts_per_tok": 2})";

constexpr std::pair<std::string_view, char> kNemotronLayerTypes[] = {
    {"mamba", 'M'},     {"linear_attention", 'M'},
    {"attention", '*'}, {"full_attention", '*'},
    {"mlp", '-'},       {"moe", 'E'}};

/// Converters write these, although no layer has a use for them.
constexpr std::string_view kNemotronSpareKeys[] = {"rope.freq_base", "rope.dimension_count",
                                                   "attention.layer_norm_epsilon"};

/// A letter for each layer, from a list of types or from a pattern of those letters.
std::string nemotron_layers(const Config& config) {
  const std::string_view key = config.has("layer_types") ? "layer_types" : "layers_block_type";
  if (!config.has(key)) {
    std::string pattern = config.text("hybrid_override_pattern");
    if (pattern.find_first_not_of("M*-E") != std::string::npos) {
      config.reject("hybrid_override_pattern", "only the letters M, *, - and E",
                    ErrorKind::unsupported);
    }
    return pattern;
  }
  std::string pattern;
  for (const std::string& type : config.texts(key)) {
    const auto is_it = [&](const auto& entry) { return entry.first == type; };
    const auto* known = std::ranges::find_if(kNemotronLayerTypes, is_it);
    if (known == std::end(kNemotronLayerTypes)) {
      config.reject(key, fmt::format("mamba, attention, mlp or moe, not {:.100}", type),
                    ErrorKind::unsupported);
    }
    pattern += known->second;
  }
  return pattern;
}

std::string_view nemotron_name(const Config& config) {
  return nemotron_layers(config).find('E') == std::string::npos ? "nemotron_h" : "nemotron_h_moe";
}

void import_nemotron_mamba(const Importer& mixer) {
  const Config& config = mixer.config();
  const auto alias_or = [&](std::string_view key, std::string_view otherwise) {
    return config.has(key) ? key : otherwise;
  };
  config.allow_only("mamba_hidden_act", {"silu", "swish"});
  config.allow_only("use_bias", {"false"});
  const int heads = config.count("mamba_num_heads", kMaxHeads);
  const Mamba2Sizes size{
      .heads = heads,
      .head_size = config.count("mamba_head_dim", kMaxHeadSize),
      .groups = config.count(alias_or("mamba_n_groups", "n_groups"), heads),
      .state_size = config.count("ssm_state_size", kMaxHeadSize),
      .taps = config.integer(alias_or("mamba_d_conv", "conv_kernel"), 2, kMaxTaps)};
  if (heads % size.groups != 0) config.reject("mamba_num_heads", "a multiple of n_groups");
  import_mamba2(mixer, size,
                bias_if(config.flag(alias_or("mamba_conv_bias", "use_conv_bias"), true)));
}

void import_nemotron_attention(const Importer& mixer) {
  mixer.config().allow_only("attention_bias", {"false"});
  mixer.config().allow_only("sliding_window", {});
  mixer.rename("q_proj", "attn_q");
  mixer.rename("k_proj", "attn_k");
  mixer.rename("v_proj", "attn_v");
  mixer.rename("o_proj", "attn_output");
}

/// This and the next function return the size of the hidden layer.
int import_nemotron_network(const Importer& mixer) {
  const Bias bias = bias_if(mixer.config().flag("mlp_bias"));
  mixer.rename("up_proj", "ffn_up", bias);
  mixer.rename("down_proj", "ffn_down", bias);
  return mixer.config().count("intermediate_size", kMaxHiddenWidth);
}

int import_nemotron_experts(const Importer& mixer, int width) {
  const Config& config = mixer.config();
  config.allow_only("mlp_bias", {"false"});
  config.allow_only("n_shared_experts", {"1"});
  if (config.has("moe_latent_size")) {
    width = config.count("moe_latent_size", kMaxWidth);
    mixer.set_count("moe_latent_size", width);
    mixer.rename("fc1_latent_proj", "ffn_latent_down");
    mixer.rename("fc2_latent_proj", "ffn_latent_up");
  }
  const int hidden = config.count("moe_intermediate_size", kMaxHiddenWidth);
  mixer.set_count("expert_feed_forward_length", hidden);
  import_routed_experts(mixer, width, hidden,
                        {.router = "gate",
                         .fused_gate_up = "experts.up_proj",
                         .fused_down = "experts.down_proj",
                         .each = "experts",
                         .gate = {}});
  import_sigmoid_routing(mixer, "gate.e_score_correction_bias");
  mixer.set_count("expert_shared_count", 1);
  mixer.set_count("expert_shared_feed_forward_length",
                  config.count("moe_shared_expert_intermediate_size", kMaxHiddenWidth));
  mixer.rename("shared_experts.up_proj", "ffn_up_shexp");
  mixer.rename("shared_experts.down_proj", "ffn_down_shexp");
  return hidden;
}

/// A GGUF file has the head's two layers as one. Returns the size of its experts.
int import_nemotron_draft_head(const Importer& model, const Dimensions& size) {
  add_head_to_counts(model, size.layers);
  ignore_further_heads(model, "num_nextn_predict_layers", "mtp.layers.", 0, /*layers_in_head=*/2);
  const Importer head = model.layer(size.layers, "mtp.layers.");
  head.rename("0.enorm", "nextn.enorm");
  head.rename("0.hnorm", "nextn.hnorm");
  head.rename("0.eh_proj", "nextn.eh_proj");
  head.rename("0.norm", "attn_norm");
  head.rename("1.norm", "post_attention_norm");
  head.rename("1.final_layernorm", "nextn.shared_head_norm");
  import_nemotron_attention(model.layer(size.layers, "mtp.layers.0.mixer."));
  return import_nemotron_experts(model.layer(size.layers, "mtp.layers.1.mixer."), size.width);
}

void import_nemotron(const Importer& model) {
  Config& config = model.config();
  require_published_code(config, "modeling_nemotron_h.NemotronH");
  const std::string pattern = nemotron_layers(config);
  config.set_defaults(fmt::format(R"({{"num_hidden_layers": {}}})", pattern.size()));
  if (config.has("attention_head_dim")) {
    config.set_defaults(
        fmt::format(R"({{"head_dim": {}}})", config.count("attention_head_dim", kMaxHeadSize)));
  }
  config.set_defaults(kNemotronDefaults);
  config.allow_only("mlp_hidden_act", {"relu2"});
  const Dimensions size = import_dimensions(model, "layer_norm_epsilon");
  if (std::ssize(pattern) != size.layers) {
    config.reject("num_hidden_layers", fmt::format("{}, as the layers' types say", pattern.size()));
  }
  model.set_number("attention.layer_norm_epsilon", config.number("layer_norm_epsilon"));
  const std::string trunk = model.has("backbone.norm_f.weight") ? "backbone." : "";
  import_embedding(model, trunk + "embeddings");
  model.rename(trunk + "norm_f", "output_norm");

  // A GGUF file gives the kind of each layer by which of these two sizes are 0.
  std::vector<std::int32_t> kv_heads(size.layers);
  std::vector<std::int32_t> hidden(size.layers);
  for (int i = 0; i < size.layers; ++i) {
    const std::string name = fmt::format("{}layers.{}.", trunk, i);
    model.layer(i, name).rename("norm", "attn_norm");
    const Importer mixer = model.layer(i, name + "mixer.");
    if (pattern[i] == 'M') {
      import_nemotron_mamba(mixer);
    } else if (pattern[i] == '*') {
      import_nemotron_attention(mixer);
      kv_heads[i] = size.kv_heads;
    } else {
      hidden[i] = pattern[i] == 'E' ? import_nemotron_experts(mixer, size.width)
                                    : import_nemotron_network(mixer);
    }
  }
  if (model.has("mtp.layers.0.eh_proj.weight")) {
    kv_heads.push_back(size.kv_heads);
    hidden.push_back(import_nemotron_draft_head(model, size));
  }
  model.set_counts("attention.head_count_kv", kv_heads);
  model.set_counts("feed_forward_length", hidden);
}

/// Some files give the RMS norms' epsilon only under the key of a layer norm's.
float nemotron_epsilon(const Reader& model) {
  constexpr std::string_view kKey = "attention.layer_norm_rms_epsilon";
  return model.positive(model.has_key(kKey) ? kKey : "attention.layer_norm_epsilon");
}

Norm read_nemotron_norm(const Reader& layer, std::string_view name, int width) {
  return {.weight = layer.tensor(fmt::format("{}.weight", name), shape_of(width)),
          .epsilon = nemotron_epsilon(layer)};
}

Attention read_nemotron_attention(const Reader& layer, const Dimensions& size) {
  Attention attention = read_attention(layer, size);
  attention.rope = -1;
  return attention;
}

decltype(Block::body) read_nemotron_experts(const Reader& layer, int width) {
  layer.allow_only("expert_shared_count", 1);
  ExpertForm form{.activation = Activation::relu_squared, .gated = false};
  if (layer.number("moe_latent_size", 0) != 0) {
    form.latent_size = layer.count("moe_latent_size", kMaxWidth);
  }
  Experts experts = read_experts(
      layer, width, "expert_feed_forward_length",
      read_routing(layer, {.normalise = false, .scores = Routing::Scores::sigmoid}), form);
  layer.require("ffn_up_shexp.weight");
  FeedForward shared = read_shared_expert(layer, width, form).value_or(FeedForward{});
  if (form.latent_size == 0) {
    experts.shared = std::move(shared);
    return experts;
  }
  return LatentExperts{.narrow = layer.unbiased("ffn_latent_down", form.latent_size, width),
                       .experts = std::move(experts),
                       .widen = layer.unbiased("ffn_latent_up", width, form.latent_size),
                       .shared = std::move(shared)};
}

Block read_nemotron_layer(const Reader& layer, const Dimensions& size) {
  Block block{.input_norm = read_nemotron_norm(layer, "attn_norm", size.width)};
  const int hidden = layer.integer("feed_forward_length", 0, kMaxHiddenWidth);
  const int kv_heads = layer.integer("attention.head_count_kv", 0, kMaxHeads);
  if (hidden == 0 && kv_heads == 0) {
    block.body = read_mamba2(layer, size.width, nemotron_epsilon(layer));
  } else if (hidden == 0) {
    block.body = read_nemotron_attention(layer, size);
  } else if (layer.has("ffn_gate_inp.weight")) {
    block.body = read_nemotron_experts(layer, size.width);
  } else {
    block.body = FeedForward{.activation = Activation::relu_squared,
                             .up = layer.linear("ffn_up", hidden, size.width),
                             .down = layer.linear("ffn_down", size.width, hidden)};
  }
  return block;
}

/// A model that was converted without its head has no entry for it in its lists of sizes. The
/// head's attention is like the model's own, so this reads its tensors with those sizes.
Reader with_sizes_of_attention(const Reader& head, const Blueprint& model) {
  for (const Block& block : model.blocks) {
    if (!std::holds_alternative<Attention>(block.body)) continue;
    return head.layer(block.layer).within(fmt::format("blk.{}.", head.layer_index()));
  }
  return head;
}

DraftHead read_nemotron_draft_head(const Reader& layer, const Dimensions& size) {
  const auto norm = [&](std::string_view name) {
    return read_nemotron_norm(layer, name, size.width);
  };
  return {
      .embedding_norm = norm("nextn.enorm"),
      .hidden_norm = norm("nextn.hnorm"),
      .merge = layer.unbiased("nextn.eh_proj", size.width, 2 * size.width),
      .attention = Block{norm("attn_norm"), read_nemotron_attention(layer, size)},
      .feed_forward = Block{norm("post_attention_norm"), read_nemotron_experts(layer, size.width)},
      .final_norm = norm("nextn.shared_head_norm")};
}

Blueprint describe_nemotron(const Reader& model) {
  for (const std::string_view key : kNemotronSpareKeys) model.number(key, 0);
  const Dimensions size = read_dimensions(model);
  const int layers = layers_before_head(model);
  Blueprint blueprint = read_embedding(model, size);
  for (int i = 0; i < layers; ++i) {
    blueprint.add(i, read_nemotron_layer(model.layer(i), size));
  }
  blueprint.final_norm = read_nemotron_norm(model, "output_norm", size.width);
  if (const std::optional<Reader> head = find_draft_head(model)) {
    blueprint.draft_head =
        read_nemotron_draft_head(with_sizes_of_attention(*head, blueprint), size);
  }
  return blueprint;
}

constexpr std::string_view kNemotronSettings[] = {"auto_map"};

}  // namespace

std::vector<Architecture> nemotron_h_family() {
  return {
      {"nemotron_h", "nemotron_h", import_nemotron, describe_nemotron, kNemotronSettings,
       nemotron_name},
      {"nemotron_h", "nemotron_h_moe", import_nemotron, describe_nemotron, kNemotronSettings,
       nemotron_name},
  };
}

}  // namespace lockstep::model
