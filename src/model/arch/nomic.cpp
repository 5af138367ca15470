// Nomic's encoders. They are BERT with RoPE in place of learned positions, and each layer is
//
//   x = layer_norm(x + attention(x))
//   x = layer_norm(x + down(silu(gate(x)) * up(x)))
//
// Version 2 keeps BERT's feed-forward network, and has experts in its place in every second layer.
// One bias follows the sum of the experts.

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/arch/bert.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kExpertPeriodKey = "moe_every_n_layers";

// llama.cpp's converter drops this bias, and llama.cpp refuses a file with a tensor that it does
// not know. So it is kept as a key, which the layer's number follows.
constexpr std::string_view kExpertBiasKey = "experts_bias.";

bool has_nomic_experts(int layer, int period) { return period > 0 && layer % period == 1; }

int nomic_expert_period(const Config& config) {
  return config.has(kExpertPeriodKey) ? config.integer(kExpertPeriodKey, 0, kMaxLayers) : 0;
}

std::string_view nomic_name(const Config& config) {
  return nomic_expert_period(config) > 0 ? "nomic-bert-moe" : "nomic-bert";
}

void check_nomic_settings(const Config& config) {
  require_published_code(config, "modeling_hf_nomic_bert.NomicBert");
  for (const char* key :
       {"causal", "is_causal", "is_decoder", "prenorm", "parallel_block", "use_rms_norm",
        "rotary_emb_interleaved", "rotary_head_dim", "norm_mlp", "scale_attn_by_inverse_layer_idx",
        "expert_choice_router", "moe_normalize_expert_weights"}) {
    config.allow_only(key, {"false"});
  }
  config.allow_only("rotary_emb_scale_base", {});
  config.allow_only("rotary_emb_fraction", {"1", "1.0"});
  config.allow_only("num_shared_experts", {"0"});
  config.allow_only("ffn_div", {"1"});
  if (nomic_expert_period(config) > 0) {
    config.allow_only("activation_function", {"gelu"});
  } else {
    config.allow_only("activation_function", {"swiglu"});
    config.allow_only("hidden_act", {"silu"});
  }
}

// Dynamic scaling starts only past the trained length, which is as far as a text may go.
void import_nomic_positions(const Importer& model) {
  const Config& config = model.config();
  const Config rope = rope_settings(config);
  rope.allow_keys({"rope_type", "rope_theta", "factor"});
  rope.allow_only("rope_type", {"default", "dynamic"});
  model.set_number("rope.freq_base",
                   rope.number("rope_theta", config.number("rotary_emb_base", 1000)));
  int trained = config.has("n_positions") ? config.count("n_positions", kMaxContext) : kMaxContext;
  const std::string_view key =
      config.has("max_trained_positions") ? "max_trained_positions" : "max_position_embeddings";
  trained = std::min(trained, config.has(key) ? config.count(key, kMaxContext) : 2048);
  model.set_count("context_length", trained);
}

// The folder has each expert's two matrices as [hidden, width], one expert under another.
void import_nomic_experts(const Importer& layer, int index, int width, int hidden) {
  const Config& config = layer.config();
  const int count = config.count("num_experts", kMaxExperts);
  layer.set_count("expert_count", count);
  layer.set_count("expert_used_count", config.count("moe_top_k", count));
  layer.rename("mlp.router.layer", "ffn_gate_inp");
  const Shape all = shape_of(static_cast<std::size_t>(count) * hidden, width);
  layer.put("ffn_up_exps.weight",
            regroup_rows(layer.take("mlp.experts.mlp.w1", all), shape_of(count, hidden, width)));
  const Tensor down = layer.take("mlp.experts.mlp.w2", all);
  std::vector<Tensor> each(count);
  for (std::size_t i = 0; i < each.size(); ++i) {
    each[i] = formats::transpose(formats::slice_rows(down, i * hidden, hidden));
  }
  layer.put("ffn_down_exps.weight", stack(std::move(each)));
  layer.metadata().set_array(fmt::format("{}.{}{}", nomic_name(config), kExpertBiasKey, index),
                             formats::to_floats(layer.take("mlp.experts.bias", shape_of(width))));
}

void import_nomic(const Importer& model) {
  const Config& config = model.config();
  check_nomic_settings(config);
  // The published folders have GPT-2's names for the sizes, and transformers saves BERT's.
  const auto count = [&](std::string_view published, std::string_view saved, int max) {
    return config.count(config.has(published) ? published : saved, max);
  };
  const int layers = count("n_layer", "num_hidden_layers", kMaxLayers);
  const int width = count("n_embd", "hidden_size", kMaxWidth);
  const int hidden = count("n_inner", "intermediate_size", kMaxHiddenWidth);
  const int period = nomic_expert_period(config);
  model.set_count("block_count", layers);
  model.set_count("embedding_length", width);
  model.set_count("feed_forward_length", hidden);
  model.set_count("attention.head_count", count("n_head", "num_attention_heads", kMaxHeads));
  model.set_number("attention.layer_norm_epsilon",
                   config.number("layer_norm_epsilon", config.number("layer_norm_eps", 1e-12)));
  model.set_flag("attention.causal", false);
  if (period > 0) model.set_count(kExpertPeriodKey, period);
  import_nomic_positions(model);

  model.rename("embeddings.word_embeddings", "token_embd");
  model.rename("embeddings.token_type_embeddings", "token_types");
  model.rename("emb_ln", "token_embd_norm", Bias::present);
  for (int i = 0; i < layers; ++i) {
    const Importer layer = model.layer(i, fmt::format("encoder.layers.{}.", i));
    layer.rename_as_saved("attn.Wqkv", "attn_qkv");
    layer.rename_as_saved("attn.out_proj", "attn_output");
    layer.rename("norm1", "attn_output_norm", Bias::present);
    layer.rename("norm2", "layer_output_norm", Bias::present);
    if (has_nomic_experts(i, period)) {
      import_nomic_experts(layer, i, width, hidden);
      continue;
    }
    if (period == 0) layer.rename_as_saved("mlp.fc12", "ffn_gate");
    layer.rename_as_saved(period == 0 ? "mlp.fc11" : "mlp.fc1", "ffn_up");
    layer.rename_as_saved("mlp.fc2", "ffn_down");
  }
  model.ignore("pooler.");
}

// A shared expert without weights adds its bias alone.
FeedForward constant_expert(std::vector<float> bias) {
  constexpr std::size_t hidden = 32;
  const std::size_t width = bias.size();
  const auto zeros = [&](Shape shape) {
    return formats::make_tensor("zeros", std::move(shape), std::vector<float>(hidden * width));
  };
  return {.up = Linear{zeros({hidden, width})},
          .down = Linear{zeros({width, hidden}),
                         formats::make_tensor("bias", {width}, std::move(bias))}};
}

Experts read_nomic_experts(const Reader& layer, int width) {
  Experts experts =
      read_experts(layer, width, "feed_forward_length", read_routing(layer, {.normalise = false}),
                   {.activation = Activation::gelu, .gated = false});
  const std::string key = fmt::format("{}{}", kExpertBiasKey, layer.layer_index());
  if (layer.has_key(key)) experts.shared = constant_expert(layer.numbers(key, width));
  return experts;
}

Blueprint describe_nomic(const Reader& model) {
  const Dimensions size = read_bert_dimensions(model);
  const bool is_gated = model.architecture() == "nomic-bert";
  const int period = is_gated ? 0 : model.integer(kExpertPeriodKey, 0, kMaxLayers);
  const auto read_network = [&](const Reader& layer) -> decltype(Block::body) {
    if (is_gated) return read_feed_forward(layer, size.width);
    if (has_nomic_experts(layer.layer_index(), period))
      return read_nomic_experts(layer, size.width);
    return read_bert_network(layer, size.width);
  };
  Blueprint blueprint = read_bert_layers(model, size, {.rope = 0, .read_network = read_network});
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  return blueprint;
}

constexpr std::string_view kNomicSettings[] = {"auto_map"};

}  // namespace

std::vector<Architecture> nomic_family() {
  return {
      {"nomic_bert", "nomic-bert", import_nomic, describe_nomic, kNomicSettings, nomic_name},
      {"nomic_bert", "nomic-bert-moe", import_nomic, describe_nomic, kNomicSettings, nomic_name},
  };
}

}  // namespace lockstep::model
