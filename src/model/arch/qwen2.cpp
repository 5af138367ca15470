// Qwen2 and Qwen2.5. Each layer is Llama's, with biases on the queries, keys and values:
//
//   x += attention(rms_norm(x))
//   x += down(silu(gate(h)) * up(h))       where h = rms_norm(x)

#include "model/arch/qwen2.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {

void import_qwen_windows(const Importer& model, int layers) {
  Config& config = model.config();
  if (!config.flag("use_sliding_window")) return;
  config.set_defaults(R"({"sliding_window": 4096, "max_window_layers": 28})");
  if (!config.has("sliding_window")) return;
  std::vector<bool> sliding(layers);
  for (int i = config.integer("max_window_layers", 0, kMaxLayers); i < layers; ++i) {
    sliding[i] = true;
  }
  if (config.has("layer_types")) sliding = layers_of_type(config, layers, "sliding_attention");
  import_windows(model, sliding);
}

namespace {

void import_qwen2(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6})");
  config.allow_only("hidden_act", {"silu", "swish"});
  const Dimensions size = import_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  import_qwen_windows(model, size.layers);
  import_embedding(model);
  model.rename("norm", "output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    layer.rename("self_attn.q_proj", "attn_q", Bias::present);
    layer.rename("self_attn.k_proj", "attn_k", Bias::present);
    layer.rename("self_attn.v_proj", "attn_v", Bias::present);
    layer.rename("self_attn.o_proj", "attn_output");
    layer.rename("post_attention_layernorm", "ffn_norm");
    import_feed_forward(layer);
  }
}

Blueprint describe_qwen2(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  add_plain_layers(model, size, blueprint);
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

}  // namespace

std::vector<Architecture> qwen2_family() {
  return {
      {"qwen2", "qwen2", import_qwen2, describe_qwen2},
  };
}

}  // namespace lockstep::model
