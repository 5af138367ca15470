// Llama 1 to 3, SmolLM2, Mistral, Mixtral, and the text part of SmolVLM. Each layer is
//
//   x += attention(rms_norm(x))            grouped-query, with RoPE; Mistral's has a window
//   x += down(silu(gate(h)) * up(h))       where h = rms_norm(x); Mixtral has experts of this form

#include "model/arch/llama.h"
#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

void import_interleaved(const Importer& layer, const std::string& from, const std::string& to,
                        int heads, const Dimensions& size, Bias bias) {
  const int outputs = heads * size.head_size;
  const Tensor weight = layer.take(from + ".weight", shape_of(outputs, size.width));
  const std::vector<std::size_t> order = interleaved_order(heads, size.head_size, size.head_size);
  layer.put(to + ".weight", formats::permute_rows(weight, order));
  if (bias == Bias::present) {
    layer.put(to + ".bias",
              formats::permute_rows(layer.take(from + ".bias", shape_of(outputs)), order));
  }
}

void import_mixtral_experts(const Importer& layer, int width) {
  const int hidden = layer.config().count("intermediate_size", kMaxHiddenWidth);
  layer.set_count("feed_forward_length", hidden);
  import_routed_experts(layer, width, hidden,
                        {.router = "block_sparse_moe.gate",
                         .each = "block_sparse_moe.experts",
                         .gate = "w1",
                         .up = "w3",
                         .down = "w2"});
}

void import_llama(const Importer& model) { import_llama_layers(model, import_llama_network); }

void import_idefics3(const Importer& model) {
  model.config().allow_only("text_model_type", {"llama"});
  // The published files leave out whatever equals these.
  model.config().set_defaults(R"({"hidden_size": 4096, "intermediate_size": 11008,
                                  "num_hidden_layers": 32, "num_attention_heads": 32})");
  import_llama(model);
  model.ignore("vision_model.");
  model.ignore("connector.");
}

void import_mistral(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(
      R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096})");
  const int layers = import_llama_layers(model, import_llama_network).layers;
  import_windows(model, config.has("layer_types")
                            ? layers_of_type(config, layers, "sliding_attention")
                            : std::vector<bool>(layers, config.has("sliding_window")));
}

void import_mixtral(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                          "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8,
                          "num_experts_per_tok": 2})");
  const int layers = import_llama_layers(model, import_mixtral_experts).layers;
  import_windows(model, std::vector<bool>(layers, config.has("sliding_window")));
}

}  // namespace

void import_llama_network(const Importer& layer, int /*width*/) {
  import_feed_forward(layer, bias_if(layer.config().flag("mlp_bias")));
}

Dimensions import_llama_ends(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6})");
  config.allow_only("hidden_act", {"silu", "swish"});
  config.allow_only("rope_interleaved", {"false"});
  const Dimensions size = import_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  import_embedding(model);
  model.rename("norm", "output_norm");
  return size;
}

void import_llama_attention(const Importer& layer, const Dimensions& size) {
  const Bias bias = bias_if(layer.config().flag("attention_bias"));
  import_interleaved(layer, "self_attn.q_proj", "attn_q", size.heads, size, bias);
  import_interleaved(layer, "self_attn.k_proj", "attn_k", size.kv_heads, size, bias);
  layer.rename("self_attn.v_proj", "attn_v", bias);
  layer.rename("self_attn.o_proj", "attn_output", bias);
}

Reordering reorder_llama(const Reader& layer, std::string_view matrix) {
  if (matrix != "attn_q" && matrix != "attn_k") return {};
  const int heads = layer.count("attention.head_count", kMaxHeads);
  const int size = layer.count("attention.key_length", kMaxHeadSize,
                               layer.count("embedding_length", kMaxWidth) / heads);
  const int kv_heads = layer.count("attention.head_count_kv", heads, heads);
  return {.outputs = interleaved_order(matrix == "attn_q" ? heads : kv_heads, size, size)};
}

Dimensions import_llama_layers(const Importer& model, FeedForwardImporter import_network) {
  const Dimensions size = import_llama_ends(model);
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    import_llama_attention(layer, size);
    layer.rename("post_attention_layernorm", "ffn_norm");
    import_network(layer, size.width);
  }
  return size;
}

Blueprint describe_llama(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::adjacent)};
  add_plain_layers(model, size, blueprint);
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  return blueprint;
}

std::vector<Architecture> llama_family() {
  return reordered_by(reorder_llama, {
                                         {"llama", "llama", import_llama, describe_llama},
                                         {"mistral", "llama", import_mistral, describe_llama},
                                         {"mixtral", "llama", import_mixtral, describe_llama},
                                         {"idefics3", "llama", import_idefics3, describe_llama},
                                         {"smolvlm", "llama", import_idefics3, describe_llama},
                                     });
}

}  // namespace lockstep::model
