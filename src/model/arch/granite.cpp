// Granite 3 and 4, dense or with experts. It is Llama with four multipliers:
//
//   x = embedding_scale * token_embedding[token]
//   x += residual_scale * attention(rms_norm(x))       with attention.scale on the scores
//   x += residual_scale * feed_forward(rms_norm(x))    SwiGLU, or experts and perhaps a shared one
//   logits = head(rms_norm(x)) / logit_scale
//
// In most layers of Granite 4's hybrids, Mamba2 takes the place of attention.

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/arch/llama.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

/// Despite its name, this key says whether a Granite model has RoPE at all.
constexpr std::string_view kGraniteRopeKey = "rope.scaling.finetuned";

/// Each multiplier's key in config.json, and in a GGUF file.
constexpr std::pair<std::string_view, std::string_view> kGraniteMultipliers[] = {
    {"attention_multiplier", "attention.scale"},
    {"embedding_multiplier", "embedding_scale"},
    {"residual_multiplier", "residual_scale"},
    {"logits_scaling", "logit_scale"}};

/// llama.cpp's converter writes these for Granite 4, even if no layer has a use for them.
constexpr std::string_view kGraniteSpareKeys[] = {
    "ssm.conv_kernel", "ssm.state_size",     "ssm.group_count",
    "ssm.inner_size",  "ssm.time_step_rank", "expert_shared_feed_forward_length"};

void import_multipliers(const Importer& model) {
  const Config& config = model.config();
  for (const auto& [from, to] : kGraniteMultipliers) {
    const double multiplier = config.number(from, 1);
    if (static_cast<float>(multiplier) <= 0) config.reject(from, "a number above 0");
    model.set_number(to, multiplier);
  }
}

/// The network under `shared_mlp`, whose input projection has the gate's rows first.
void import_shared_mlp(const Importer& layer, int width, std::string_view size_key,
                       std::string_view suffix) {
  const int hidden = layer.config().count("shared_intermediate_size", kMaxHiddenWidth);
  layer.set_count(size_key, hidden);
  const Tensor both = layer.take("shared_mlp.input_linear.weight", shape_of(2 * hidden, width));
  layer.put(fmt::format("ffn_gate{}.weight", suffix), formats::slice_rows(both, 0, hidden));
  layer.put(fmt::format("ffn_up{}.weight", suffix), formats::slice_rows(both, hidden, hidden));
  layer.rename("shared_mlp.output_linear", fmt::format("ffn_down{}", suffix));
}

void import_granite_experts(const Importer& layer, int width) {
  const int hidden = layer.config().count("intermediate_size", kMaxHiddenWidth);
  layer.set_count("feed_forward_length", hidden);
  import_routed_experts(layer, width, hidden,
                        {.router = "block_sparse_moe.router.layer",
                         .fused_gate_up = "block_sparse_moe.input_linear.weight",
                         .fused_down = "block_sparse_moe.output_linear.weight",
                         .each = {}});
  if (layer.config().number("shared_intermediate_size", 0) != 0) {
    import_shared_mlp(layer, width, "expert_shared_feed_forward_length", "_shexp");
  }
}

void import_granite_hybrid_network(const Importer& layer, int width) {
  if (layer.config().integer("num_local_experts", 0, kMaxExperts) > 0) {
    import_granite_experts(layer, width);
  } else {
    import_shared_mlp(layer, width, "feed_forward_length", "");
  }
}

/// Which layers are Mamba2 layers. Without the list, all are.
std::vector<bool> granite_mamba_layers(const Config& config) {
  const int layers = config.count("num_hidden_layers", kMaxLayers);
  if (!config.has("layer_types")) return all_but_every(0, layers);
  std::vector<bool> marks;
  for (const std::string& type : config.texts("layer_types")) {
    marks.push_back(type == "mamba" || type == "linear_attention");
    if (!marks.back() && type != "attention" && type != "full_attention") {
      config.reject("layer_types", fmt::format("mamba or attention, not {:.100}", type),
                    ErrorKind::unsupported);
    }
  }
  if (std::ssize(marks) != layers) config.reject("layer_types", fmt::format("{} types", layers));
  return marks;
}

void import_granite_mamba(const Importer& mixer, int width) {
  const Config& config = mixer.config();
  config.allow_only("mamba_proj_bias", {"false"});
  const int inner = config.count("mamba_expand", kMaxHiddenWidth / width) * width;
  const int heads = config.count("mamba_n_heads", kMaxHeads);
  const Mamba2Sizes size{.heads = heads,
                         .head_size = inner / heads,
                         .groups = config.count("mamba_n_groups", heads),
                         .state_size = config.count("mamba_d_state", kMaxHeadSize),
                         .taps = config.integer("mamba_d_conv", 2, kMaxTaps)};
  if (size.inner() != inner || heads % size.groups != 0) {
    config.reject("mamba_n_heads",
                  fmt::format("a multiple of mamba_n_groups that divides {}", inner));
  }
  config.allow_only("mamba_d_head", {"auto", fmt::to_string(size.head_size)});
  import_mamba2(mixer, size, bias_if(config.flag("mamba_conv_bias", true)));
}

void import_granite(const Importer& model) {
  import_llama_layers(model, import_llama_network);
  import_multipliers(model);
}

void import_granite_moe(const Importer& model) {
  model.config().set_defaults(R"({"num_local_experts": 8, "num_experts_per_tok": 2})");
  import_llama_layers(model, import_granite_experts);
  import_multipliers(model);
}

std::string_view granite_hybrid_name(const Config& config) {
  const std::vector<bool> is_mamba = granite_mamba_layers(config);
  if (std::find(is_mamba.begin(), is_mamba.end(), true) != is_mamba.end()) return "granitehybrid";
  return config.number("num_local_experts", 8) == 0 ? "granite" : "granitemoe";
}

void import_granite_hybrid(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({
    "num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
    "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4,
    "mamba_expand": 2})");
  config.allow_only("normalization_function", {"rmsnorm"});
  config.allow_only("position_embedding_type", {"rope", "nope"});
  const Dimensions size = import_llama_ends(model);
  const std::vector<bool> is_mamba = granite_mamba_layers(config);
  std::vector<std::int32_t> kv_heads;
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    kv_heads.push_back(is_mamba[i] ? 0 : size.kv_heads);
    layer.rename("input_layernorm", "attn_norm");
    if (is_mamba[i]) {
      import_granite_mamba(model.layer(i, fmt::format("layers.{}.mamba.", i)), size.width);
    } else {
      import_llama_attention(layer, size);
    }
    layer.rename("post_attention_layernorm", "ffn_norm");
    import_granite_hybrid_network(layer, size.width);
  }
  if (std::ranges::count(kv_heads, 0) > 0) model.set_counts("attention.head_count_kv", kv_heads);
  import_multipliers(model);
  model.set_flag(kGraniteRopeKey, config["position_embedding_type"].text_or() == "rope");
}

bool is_granite_hybrid(const Reader& model) { return model.architecture() == "granitehybrid"; }

Block read_granite_mixer(const Reader& layer, const Dimensions& size) {
  Block block{.input_norm = layer.rms_norm("attn_norm", size.width)};
  const float scale = layer.positive_unless_zero("attention.scale", 0);
  const bool has_rope = layer.flag(kGraniteRopeKey, true);
  if (is_granite_hybrid(layer) && layer.integer("attention.head_count_kv", 0, kMaxHeads) == 0) {
    block.body = read_mamba2(layer, size.width, block.input_norm.epsilon);
    return block;
  }
  Attention attention = read_attention(layer, size);
  attention.window = read_window(layer);
  if (scale != 0) attention.scale = scale;
  if (!has_rope) attention.rope = -1;
  block.body = std::move(attention);
  return block;
}

Block read_granite_network(const Reader& layer, int width) {
  Block block;
  if (layer.has("ffn_gate_inp.weight")) {
    Experts experts = read_routed_experts(layer, width, "feed_forward_length");
    experts.shared = read_shared_expert(layer, width);
    block.body = std::move(experts);
  } else {
    block.body = read_feed_forward(layer, width);
  }
  block.input_norm = layer.rms_norm("ffn_norm", width);
  return block;
}

Blueprint describe_granite(const Reader& model) {
  if (model.has_key("deepstack_mapping")) {
    model.reject("deepstack_mapping", "set", "a model without Granite Vision's image inputs",
                 ErrorKind::unsupported);
  }
  for (const std::string_view key : kGraniteSpareKeys) model.number(key, 0);
  const Dimensions size =
      read_dimensions(model, {"embedding_scale", "residual_scale", "logit_scale"});
  Blueprint blueprint = read_embedding(model, size);
  blueprint.embedding_scale = model.positive_unless_zero("embedding_scale", 1);
  blueprint.logit_scale =
      1 / (is_granite_hybrid(model) ? model.positive_unless_zero("logit_scale", 1)
                                    : model.positive("logit_scale"));
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::adjacent)};
  for (int i = 0; i < size.layers; ++i) {
    blueprint.add(i, read_granite_mixer(model.layer(i), size));
    blueprint.add(i, read_granite_network(model.layer(i), size.width));
  }
  const float residual_scale = model.positive_unless_zero("residual_scale", 1);
  for (Block& block : blueprint.blocks) block.output_scale = residual_scale;
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

constexpr std::string_view kGraniteSettings[] = {"attention_multiplier", "embedding_multiplier",
                                                 "residual_multiplier", "logits_scaling"};

}  // namespace

std::vector<Architecture> granite_family() {
  return reordered_by(
      reorder_llama,
      {
          {"granite", "granite", import_granite, describe_granite, kGraniteSettings},
          {"granitemoe", "granitemoe", import_granite_moe, describe_granite, kGraniteSettings},
          {"granitemoehybrid", "granitehybrid", import_granite_hybrid, describe_granite,
           kGraniteSettings, granite_hybrid_name},
          {"granitemoeshared", "granitemoe", import_granite_moe, describe_granite,
           kGraniteSettings},
      });
}

}  // namespace lockstep::model
