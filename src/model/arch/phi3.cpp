// Phi-3 and Phi-4. Each layer is Llama's, but RoPE may rotate only a part of each head:
//
//   x += attention(rms_norm(x))            one tensor projects the queries, keys and values
//   x += down(silu(gate(h)) * up(h))       where h = rms_norm(x); one tensor holds gate and up
//
// The models with long contexts use LongRoPE, which has two lists of factors. transformers changes
// lists as a sequence grows, so a token's logits depend on what follows it. Here one list is chosen
// when the model loads; see pin_long_rope().

#include <string>
#include <utility>
#include <vector>

#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

void import_phi3_rope(const Importer& model, int head_size) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Config& config = model.config();
  const Config settings = rope_settings(config);
  const std::string_view type_key = settings.has("rope_type") ? "rope_type" : "type";
  // In this family "su" and "yarn" are older names of LongRoPE.
  settings.allow_only(type_key, {"default", "longrope", "su", "yarn"});
  const Config& owner = settings.has(kKey) ? settings : config;
  const double dimensions = owner.number(kKey, 1) * head_size;
  if (dimensions < 2 || dimensions > head_size || static_cast<int>(dimensions) % 2 != 0) {
    owner.reject(kKey, "a fraction that gives an even number of a head's dimensions");
  }
  if (settings.is_absent_or(type_key, R"("default")")) {
    import_rope(model, static_cast<int>(dimensions));
  } else {
    import_long_rope(model, static_cast<int>(dimensions));
  }
}

FeedForward read_phi3_network(const Reader& layer, int width) {
  const int hidden = layer.count("feed_forward_length", kMaxHiddenWidth);
  const Linear both = layer.unbiased("ffn_up", 2 * hidden, width);
  return {.gate = slice_outputs(both, 0, hidden),
          .up = slice_outputs(both, hidden, hidden),
          .down = layer.unbiased("ffn_down", width, hidden)};
}

void import_phi3(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  require_published_code(config, "modeling_phi3.Phi3For");
  config.allow_only("hidden_act", {"silu", "swish"});
  const Dimensions size = import_dimensions(model);
  import_phi3_rope(model, size.head_size);
  import_windows(model, std::vector<bool>(size.layers, config.has("sliding_window")));
  model.set_count("feed_forward_length", config.count("intermediate_size", kMaxHiddenWidth));
  import_embedding(model);
  model.rename("norm", "output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    layer.rename("self_attn.qkv_proj", "attn_qkv");
    layer.rename("self_attn.o_proj", "attn_output");
    layer.rename("post_attention_layernorm", "ffn_norm");
    layer.rename("mlp.gate_up_proj", "ffn_up");
    layer.rename("mlp.down_proj", "ffn_down");
  }
}

Blueprint describe_phi3(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    if (!layer.has("attn_q.weight")) layer.require("attn_qkv.weight");
    Attention attention = read_attention(layer, size);
    attention.window = read_window(layer);
    blueprint.add(i, Block{layer.rms_norm("attn_norm", size.width), std::move(attention)});
    FeedForward network = read_phi3_network(layer, size.width);
    blueprint.add(i, Block{layer.rms_norm("ffn_norm", size.width), std::move(network)});
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

constexpr std::string_view kPhi3Settings[] = {"auto_map"};

}  // namespace

std::vector<Architecture> phi3_family() {
  return {
      {"phi3", "phi3", import_phi3, describe_phi3, kPhi3Settings},
  };
}

}  // namespace lockstep::model
