// ModernBERT, an encoder with RoPE. A layer norm follows the embedding, and each layer is
//
//   x += attention(layer_norm(x))          but the first layer's has no norm of its own
//   x += down(gelu(gate(h)) * up(h))       where h = layer_norm(x)
//
// Two layers in three see only a window around each token, and have a RoPE base of their own.

#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

#include "model/arch/architectures.h"
#include "model/arch/bert.h"

namespace lockstep::model {
namespace {

constexpr int kModernBertPeriod = 3;
constexpr std::string_view kModernBertPatternKey = "attention.sliding_window_pattern";

constexpr std::string_view kModernBertDefaults = R"({
  "max_position_embeddings": 8192, "norm_eps": 1e-5, "hidden_activation": "gelu",
  "local_attention": 128, "global_attn_every_n_layers": 3, "global_rope_theta": 160000,
  "local_rope_theta": 10000, "classifier_pooling": "cls", "classifier_activation": "gelu"})";

// Unlike a decoder's, a period here starts with its layer of full attention.
bool slides_in_period(int layer, int period) { return period == 0 || layer % period != 0; }

void import_modernbert_windows(const Importer& model, int layers) {
  const Config& config = model.config();
  const int period = config.count("global_attn_every_n_layers", kMaxLayers);
  std::vector<bool> regular(layers);
  for (int i = 0; i < layers; ++i) regular[i] = slides_in_period(i, period);
  const std::vector<bool> sliding =
      config.has("layer_types") ? layers_of_type(config, layers, "sliding_attention") : regular;
  model.set_count("attention.sliding_window", config.count("local_attention", kMaxContext));
  // Older releases of llama.cpp read the pattern only as a period.
  if (sliding == regular) {
    model.set_count(kModernBertPatternKey, period);
  } else {
    model.set_flags(kModernBertPatternKey, sliding);
  }
}

void import_modernbert_ropes(const Importer& model) {
  const Config& config = model.config();
  const auto import_base = [&](std::string_view layer_type, std::string_view key, double fallback) {
    const Config rope = rope_settings(config, layer_type);
    rope.allow_keys({"rope_type", "rope_theta"});
    rope.allow_only("rope_type", {"default"});
    model.set_number(key, rope.number("rope_theta", fallback));
  };
  const double global = config.number("global_rope_theta");
  import_base("full_attention", "rope.freq_base", global);
  import_base("sliding_attention", "rope.freq_base_swa", config.number("local_rope_theta", global));
}

void import_modernbert_head(const Importer& model) {
  const Config& config = model.config();
  config.allow_only("classifier_pooling", {"cls", "mean"});
  config.allow_only("classifier_activation", {"gelu", "silu", "tanh"});
  const Pooling pooling = config.text("classifier_pooling") == "cls" ? Pooling::cls : Pooling::mean;
  model.set_count("classifier.pooling_type", static_cast<int>(pooling));
  model.set_text("classifier.activation", config.text("classifier_activation"));
  model.rename_as_saved("head.dense", "cls");
  model.rename_as_saved("head.norm", "cls.norm");
  import_scores(model, "classifier", Bias::present);
}

void import_modernbert(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(kModernBertDefaults);
  config.allow_only("hidden_activation", {"gelu", "silu"});
  config.allow_only("is_causal", {"false"});
  const int layers = config.count("num_hidden_layers", kMaxLayers);
  model.set_count("block_count", layers);
  model.set_count("context_length", config.count("max_position_embeddings", kMaxContext));
  model.set_count("embedding_length", config.count("hidden_size", kMaxWidth));
  model.set_count("feed_forward_length", config.count("intermediate_size", kMaxHiddenWidth));
  model.set_count("attention.head_count", config.count("num_attention_heads", kMaxHeads));
  model.set_number("attention.layer_norm_epsilon", config.number("norm_eps"));
  model.set_flag("attention.causal", false);
  model.set_text("hidden_activation", config.text("hidden_activation"));
  import_modernbert_windows(model, layers);
  import_modernbert_ropes(model);

  model.rename("embeddings.tok_embeddings", "token_embd");
  model.rename_as_saved("embeddings.norm", "token_embd_norm");
  model.rename_as_saved("final_norm", "output_norm");
  for (int i = 0; i < layers; ++i) {
    const Importer layer = model.layer(i);
    if (i > 0) layer.rename_as_saved("attn_norm", "attn_norm");
    layer.rename_as_saved("attn.Wqkv", "attn_qkv");
    layer.rename_as_saved("attn.Wo", "attn_output");
    layer.rename_as_saved("mlp_norm", "ffn_norm");
    layer.rename_as_saved("mlp.Wi", "ffn_up");
    layer.rename_as_saved("mlp.Wo", "ffn_down");
  }
  if (is_sequence_classifier(config)) import_modernbert_head(model);
  // The head that served in pretraining.
  model.ignore("head.");
  model.ignore("decoder.");
}

/// A layer norm whose bias is optional.
Norm read_modernbert_norm(const Reader& model, std::string_view name, int width) {
  return {.kind = NormKind::layer,
          .weight = model.tensor(fmt::format("{}.weight", name), shape_of(width)),
          .bias = model.optional_tensor(fmt::format("{}.bias", name), shape_of(width)),
          .epsilon = model.positive("attention.layer_norm_epsilon")};
}

int read_modernbert_window(const Reader& layer) {
  const int span = layer.has_key("attention.sliding_window")
                       ? layer.integer("attention.sliding_window", 0, kMaxContext)
                       : 0;
  if (layer.is_list(kModernBertPatternKey)) {
    return layer.flag(kModernBertPatternKey, true) ? window_of_span(span) : 0;
  }
  const int period = layer.has_key(kModernBertPatternKey)
                         ? layer.integer(kModernBertPatternKey, 0, kMaxLayers)
                         : kModernBertPeriod;
  return slides_in_period(layer.layer_index(), period) ? window_of_span(span) : 0;
}

FeedForward read_modernbert_network(const Reader& layer, int width) {
  const std::string name = layer.text("hidden_activation", "gelu");
  if (name != "gelu" && name != "silu") {
    layer.reject("hidden_activation", name, "gelu or silu", ErrorKind::unsupported);
  }
  const int hidden = layer.count("feed_forward_length", kMaxHiddenWidth);
  const Linear both = layer.linear("ffn_up", 2 * hidden, width);
  return {.activation = name == "gelu" ? Activation::gelu : Activation::silu,
          .gate = slice_outputs(both, 0, hidden),
          .up = slice_outputs(both, hidden, hidden),
          .down = layer.linear("ffn_down", width, hidden)};
}

// Early files state neither the pooling nor the activation. llama.cpp then takes those of
// gte-reranker-modernbert.
std::optional<ScoringHead> read_modernbert_head(const Reader& model, int width) {
  const Norm norm =
      model.has("cls.norm.weight") ? read_modernbert_norm(model, "cls.norm", width) : Norm{};
  std::optional<ScoringHead> head = read_scoring_head(model, width, "gelu", Pooling::mean);
  if (!head) return head;
  model.require("cls.norm.weight");
  head->dense.norm = norm;
  return head;
}

Blueprint describe_modernbert(const Reader& model) {
  model.allow_only("decision.block_count", 0);
  const Dimensions size = read_bert_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.head = {};
  blueprint.ropes = {
      read_rope(model, size.head_size, RopePairing::halves),
      read_plain_rope(model, size.head_size, RopePairing::halves, "rope.freq_base_swa")};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_attention(layer, size);
    attention.causal = false;
    attention.window = read_modernbert_window(layer);
    attention.rope = attention.window > 0 ? 1 : 0;
    Block first{i == 0 ? read_modernbert_norm(model, "token_embd_norm", size.width)
                       : read_modernbert_norm(layer, "attn_norm", size.width),
                std::move(attention)};
    if (i == 0) first.norm_position = NormPosition::post;
    blueprint.add(i, std::move(first));
    blueprint.add(i, Block{read_modernbert_norm(layer, "ffn_norm", size.width),
                           read_modernbert_network(layer, size.width)});
  }
  blueprint.final_norm = read_modernbert_norm(model, "output_norm", size.width);
  blueprint.scoring_head = read_modernbert_head(model, size.width);
  return blueprint;
}

}  // namespace

std::vector<Architecture> modernbert_family() {
  return {{"modernbert", "modern-bert", import_modernbert, describe_modernbert}};
}

}  // namespace lockstep::model
