// Granite 3 and 4, dense or with experts, without Mamba2 layers. It is Llama with four multipliers:
//
//   x = embedding_scale * token_embedding[token]
//   x += residual_scale * attention(rms_norm(x))       with attention.scale on the scores
//   x += residual_scale * feed_forward(rms_norm(x))    SwiGLU, or experts and perhaps a shared one
//   logits = head(rms_norm(x)) / logit_scale

#include <fmt/format.h>

#include <string>
#include <utility>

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

void import_granite_family(const Importer& model, FeedForwardImporter import_network) {
  const Config& config = model.config();
  import_llama_layers(model, import_network);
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

void refuse_mamba_layers(const Config& config) {
  constexpr std::string_view kExpected = "attention alone, since Mamba2 layers are not supported";
  // Without the list, every layer is a Mamba2 layer.
  if (!config.has("layer_types")) config.reject("layer_types", kExpected, ErrorKind::unsupported);
  for (const std::string& type : config.texts("layer_types")) {
    if (type != "attention" && type != "full_attention") {
      config.reject("layer_types", kExpected, ErrorKind::unsupported);
    }
  }
}

/// A multiplier of 0 is how a GGUF file says that there is none.
float read_multiplier(const Reader& model, std::string_view key, float fallback) {
  return model.number(key, 0) == 0 ? fallback : model.positive(key);
}

void import_granite(const Importer& model) { import_granite_family(model, import_llama_network); }

void import_granite_moe(const Importer& model) {
  model.config().set_defaults(R"({"num_local_experts": 8, "num_experts_per_tok": 2})");
  import_granite_family(model, import_granite_experts);
}

std::string_view granite_hybrid_name(const Config& config) {
  return config.number("num_local_experts", 8) == 0 ? "granite" : "granitemoe";
}

void import_granite_hybrid(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(
      R"({"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024})");
  refuse_mamba_layers(config);
  config.allow_only("normalization_function", {"rmsnorm"});
  config.allow_only("position_embedding_type", {"rope", "nope"});
  import_granite_family(model, import_granite_hybrid_network);
  model.set_flag(kGraniteRopeKey, config["position_embedding_type"].text_or() == "rope");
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
  blueprint.embedding_scale = read_multiplier(model, "embedding_scale", 1);
  blueprint.logit_scale = 1 / model.positive("logit_scale");
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::adjacent)};
  const bool has_rope = model.flag(kGraniteRopeKey, true);
  const float residual_scale = read_multiplier(model, "residual_scale", 1);
  add_plain_layers(model, size, blueprint);
  for (Block& block : blueprint.blocks) {
    block.output_scale = residual_scale;
    if (auto* attention = std::get_if<Attention>(&block.body)) {
      attention->scale = read_multiplier(model, "attention.scale", attention->scale);
      if (!has_rope) attention->rope = -1;
    } else if (auto* experts = std::get_if<Experts>(&block.body)) {
      experts->shared = read_shared_expert(model.layer(block.layer), size.width);
    }
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

constexpr std::string_view kGraniteSettings[] = {"attention_multiplier", "embedding_multiplier",
                                                 "residual_multiplier", "logits_scaling"};

}  // namespace

std::vector<Architecture> granite_family() {
  return {
      {"granite", "granite", import_granite, describe_granite, kGraniteSettings},
      {"granitemoe", "granitemoe", import_granite_moe, describe_granite, kGraniteSettings},
      {"granitemoehybrid", "granite", import_granite_hybrid, describe_granite, kGraniteSettings,
       granite_hybrid_name},
      {"granitemoeshared", "granitemoe", import_granite_moe, describe_granite, kGraniteSettings},
  };
}

}  // namespace lockstep::model
