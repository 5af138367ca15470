// GPT-2. It has learned positions and biases everywhere, and each layer is
//
//   x += attention(layer_norm(x))
//   x += down(gelu(up(layer_norm(x))))

#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

/// transformers' Conv1D is a linear layer whose weights are stored as [inputs, outputs].
void import_conv1d(const Importer& layer, const std::string& from, const std::string& to,
                   int outputs, int inputs) {
  layer.put(to + ".weight",
            formats::transpose(layer.take(from + ".weight", shape_of(inputs, outputs))));
  layer.put(to + ".bias", layer.take(from + ".bias"));
}

void import_gpt2(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
                          "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})");
  config.allow_only("activation_function", {"gelu_new", "gelu_fast", "gelu_pytorch_tanh"});
  config.allow_only("scale_attn_weights", {"true"});
  config.allow_only("scale_attn_by_inverse_layer_idx", {"false"});
  config.allow_only("add_cross_attention", {"false"});
  require_causal(config);
  const int layers = config.count("n_layer", kMaxLayers);
  const int width = config.count("n_embd", kMaxWidth);
  const int hidden = config.has("n_inner") ? config.count("n_inner", kMaxHiddenWidth) : 4 * width;
  model.set_count("block_count", layers);
  model.set_count("context_length", config.count("n_positions", kMaxContext));
  model.set_count("embedding_length", width);
  model.set_count("feed_forward_length", hidden);
  model.set_count("attention.head_count", config.count("n_head", kMaxHeads));
  model.set_number("attention.layer_norm_epsilon", config.number("layer_norm_epsilon"));

  import_embedding(model, "wte");
  model.rename("wpe", "position_embd");
  model.rename("ln_f", "output_norm", Bias::present);
  for (int i = 0; i < layers; ++i) {
    const Importer layer = model.layer(i, "h." + std::to_string(i) + ".");
    layer.rename("ln_1", "attn_norm", Bias::present);
    import_conv1d(layer, "attn.c_attn", "attn_qkv", 3 * width, width);
    import_conv1d(layer, "attn.c_proj", "attn_output", width, width);
    layer.rename("ln_2", "ffn_norm", Bias::present);
    import_conv1d(layer, "mlp.c_fc", "ffn_up", hidden, width);
    import_conv1d(layer, "mlp.c_proj", "ffn_down", width, hidden);
  }
  model.ignore(".attn.bias");  // the causal mask, saved as a tensor
  model.ignore(".attn.masked_bias");
}

Blueprint describe_gpt2(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.position_embedding =
      model.tensor("position_embd.weight", shape_of(blueprint.context_length, size.width));
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    for (const char* name :
         {"attn_qkv.weight", "attn_qkv.bias", "attn_output.bias", "ffn_up.bias", "ffn_down.bias"}) {
      layer.require(name);
    }
    Attention attention = read_attention(layer, size);
    attention.rope = -1;
    const int hidden = layer.count("feed_forward_length", kMaxHiddenWidth);
    FeedForward network{.activation = Activation::gelu_tanh,
                        .up = layer.linear("ffn_up", hidden, size.width),
                        .down = layer.linear("ffn_down", size.width, hidden)};
    blueprint.add(i, Block{layer.layer_norm("attn_norm", size.width), std::move(attention)});
    blueprint.add(i, Block{layer.layer_norm("ffn_norm", size.width), std::move(network)});
  }
  blueprint.final_norm = model.layer_norm("output_norm", size.width);
  return blueprint;
}

}  // namespace

std::vector<Architecture> gpt2_family() {
  return {
      {"gpt2", "gpt2", import_gpt2, describe_gpt2},
  };
}

}  // namespace lockstep::model
