// The sizes, embeddings, attention and feed-forward networks that most decoders share.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kWindowKey = "attention.sliding_window";
constexpr std::string_view kWindowPatternKey = "attention.sliding_window_pattern";

/// Keys that change the result in any family, each with the value at which it has no effect. An
/// error for one of these lets libllama take the model, which an unknown key does not.
constexpr std::pair<std::string_view, float> kNeutralKeys[] = {{"attn_logit_softcapping", 0},
                                                               {"attention.max_alibi_bias", 0},
                                                               {"attention.clamp_kqv", 0},
                                                               {"final_logit_softcapping", 0},
                                                               {"logit_scale", 1},
                                                               {"embedding_scale", 1},
                                                               {"residual_scale", 1}};

/// Takes the query, key and value projections from one tensor or from three.
void read_projections(const Reader& layer, int width, int queries, Attention& attention) {
  const int keys = attention.kv_heads * attention.head_size;
  if (layer.has("attn_qkv.weight")) {
    const Linear fused = layer.linear("attn_qkv", queries + 2 * keys, width);
    attention.query = slice_outputs(fused, 0, queries);
    attention.key = slice_outputs(fused, queries, keys);
    attention.value = slice_outputs(fused, queries + keys, keys);
  } else {
    attention.query = layer.linear("attn_q", queries, width);
    attention.key = layer.linear("attn_k", keys, width);
    attention.value = layer.linear("attn_v", keys, width);
  }
}

void split_output_gate(const Reader& layer, Attention& attention) {
  const Linear both = attention.query;
  if (both.bias) {
    fail(ErrorKind::unsupported, "{}: the tensor {} is not supported beside an output gate",
         layer.source(), both.bias.name);
  }
  const auto turn = [&](std::size_t parity) {
    return with_outputs(both, [&](const Tensor& rows) {
      return alternate_rows(rows, attention.head_size, parity);
    });
  };
  attention.query = turn(0);
  attention.gate = turn(1);
}

}  // namespace

void require_causal(const Config& config) {
  config.allow_only("is_causal", {"true"});
  config.allow_only("use_bidirectional_attention", {"false", "vision"});  // within an image
}

void require_published_code(const Config& config, std::string_view class_prefix) {
  const Config classes = config.child("auto_map");
  for (const std::string& name : classes.keys()) {
    if (name.starts_with("AutoModel") &&
        classes.text(name).find(class_prefix) == std::string::npos) {
      classes.reject(name,
                     fmt::format("a class of {}", class_prefix.substr(0, class_prefix.find('.'))),
                     ErrorKind::unsupported);
    }
  }
}

Dimensions import_dimensions(const Importer& model, std::string_view epsilon_key) {
  const Config& config = model.config();
  if (!model.has_key("attention.causal")) require_causal(config);
  Dimensions size{.layers = config.count("num_hidden_layers", kMaxLayers),
                  .width = config.count("hidden_size", kMaxWidth),
                  .heads = config.count("num_attention_heads", kMaxHeads)};
  size.kv_heads = config.has("num_key_value_heads")
                      ? config.count("num_key_value_heads", size.heads)
                      : size.heads;
  size.head_size =
      config.has("head_dim") ? config.count("head_dim", kMaxHeadSize) : size.width / size.heads;
  if (size.head_size == 0 || size.head_size % 2 != 0) {
    config.reject("head_dim", "an even number, or hidden_size / num_attention_heads to be one");
  }
  model.set_count("block_count", size.layers);
  model.set_count("context_length", config.count("max_position_embeddings", kMaxContext));
  model.set_count("embedding_length", size.width);
  model.set_count("attention.head_count", size.heads);
  model.set_count("attention.head_count_kv", size.kv_heads);
  model.set_count("attention.key_length", size.head_size);
  model.set_count("attention.value_length", size.head_size);
  model.set_number("attention.layer_norm_rms_epsilon", config.number(epsilon_key));
  return size;
}

Dimensions read_dimensions(const Reader& model, std::initializer_list<std::string_view> own_keys) {
  for (const auto& [key, neutral] : kNeutralKeys) {
    if (std::ranges::count(own_keys, key) == 0) model.allow_only(key, neutral);
  }
  if (std::ranges::count(own_keys, "attention.causal") == 0 &&
      !model.flag("attention.causal", true)) {
    model.reject("attention.causal", "false", "true", ErrorKind::unsupported);
  }
  Dimensions size{.layers = model.count("block_count", kMaxLayers),
                  .width = model.count("embedding_length", kMaxWidth),
                  .heads = model.count("attention.head_count", kMaxHeads)};
  size.head_size = model.count("attention.key_length", kMaxHeadSize, size.width / size.heads);
  if (std::ranges::count(own_keys, "attention.value_length") == 0) {
    model.allow_only("attention.value_length", static_cast<float>(size.head_size));
  }
  return size;
}

void import_embedding(const Importer& model, std::string_view name) {
  const bool tied = model.config().flag("tie_word_embeddings");
  // A tied pair is saved under either name, or under both. Then the two may differ after all.
  const bool under_head = tied && !model.has(fmt::format("{}.weight", name));
  model.rename(under_head && model.has("lm_head.weight") ? "lm_head" : name, "token_embd");
  // An embedder or a classifier is saved without the head, which it never uses.
  const bool needs_head = !tied && !model.has_key(kPoolingKey);
  if (needs_head || model.has("lm_head.weight")) model.rename("lm_head", "output");
}

Blueprint read_embedding(const Reader& model, const Dimensions& size) {
  const std::size_t tokens = model.rows("token_embd.weight");
  if (tokens == 0 || tokens > kMaxVocabulary) {
    fail(ErrorKind::invalid_file, "{}: token_embd.weight has {} rows; expected 1 to {}",
         model.source(), tokens, kMaxVocabulary);
  }
  Blueprint blueprint{
      .architecture = model.architecture(),
      .width = size.width,
      .vocabulary_size = static_cast<int>(tokens),
      .context_length = model.count("context_length", kMaxContext),
      .token_embedding = model.tensor("token_embd.weight", shape_of(tokens, size.width))};
  blueprint.head =
      model.has("output.weight")
          ? model.linear("output", blueprint.vocabulary_size, size.width)
          : Linear{.weight = blueprint.token_embedding, .deltas = model.deltas(kOutputName)};
  blueprint.embedding_deltas = model.deltas(kEmbeddingName);
  return blueprint;
}

std::vector<bool> layers_of_type(const Config& config, int layers, std::string_view special) {
  std::vector<bool> marks;
  for (const std::string& type : config.texts("layer_types")) {
    if (type != special && type != "full_attention") {
      config.reject("layer_types", fmt::format("{} or full_attention, not {}", special, type),
                    ErrorKind::unsupported);
    }
    marks.push_back(type == special);
  }
  if (std::ssize(marks) != layers) config.reject("layer_types", fmt::format("{} types", layers));
  return marks;
}

std::vector<bool> all_but_every(int period, int layers) {
  std::vector<bool> marks(layers);
  for (int i = 0; i < layers; ++i) marks[i] = period == 0 || (i + 1) % period != 0;
  return marks;
}

std::optional<int> period_of(const std::vector<bool>& marks) {
  const auto period =
      static_cast<int>(std::find(marks.begin(), marks.end(), false) - marks.begin()) + 1;
  if (marks != all_but_every(period, static_cast<int>(marks.size()))) return std::nullopt;
  return period;
}

void import_windows(const Importer& model, const std::vector<bool>& sliding) {
  if (std::find(sliding.begin(), sliding.end(), true) == sliding.end()) return;
  model.set_count(kWindowKey, model.config().count("sliding_window", kMaxContext));
  // Older releases of llama.cpp read the pattern only as a period.
  if (const std::optional<int> period = period_of(sliding)) {
    model.set_count(kWindowPatternKey, *period);
  } else {
    model.set_flags(kWindowPatternKey, sliding);
  }
}

int read_window(const Reader& layer, int default_period) {
  if (!layer.has_key(kWindowKey)) return 0;
  const int window = layer.integer(kWindowKey, 0, kMaxContext);
  if (layer.is_list(kWindowPatternKey)) return layer.flag(kWindowPatternKey, true) ? window : 0;
  const int period = layer.has_key(kWindowPatternKey)
                         ? layer.integer(kWindowPatternKey, 0, kMaxLayers + 1)
                         : default_period;
  return all_but_every(period, layer.layer_index() + 1).back() ? window : 0;
}

void import_normed_attention(const Importer& layer) {
  const Bias bias = bias_if(layer.config().flag("attention_bias"));
  layer.rename("self_attn.q_proj", "attn_q", bias);
  layer.rename("self_attn.k_proj", "attn_k", bias);
  layer.rename("self_attn.v_proj", "attn_v", bias);
  layer.rename("self_attn.o_proj", "attn_output", bias);
  layer.rename("self_attn.q_norm", "attn_q_norm");
  layer.rename("self_attn.k_norm", "attn_k_norm");
}

Attention read_attention_heads(const Reader& layer, const Dimensions& size) {
  Attention attention{.heads = size.heads,
                      .kv_heads = layer.count("attention.head_count_kv", size.heads, size.heads),
                      .head_size = size.head_size,
                      .value_size = size.head_size,
                      .rope = 0,
                      .scale = 1 / std::sqrt(static_cast<float>(size.head_size))};
  if (attention.heads % attention.kv_heads != 0) {
    layer.reject("attention.head_count_kv", fmt::to_string(attention.kv_heads),
                 fmt::format("a divisor of the {} query heads", attention.heads));
  }
  return attention;
}

Attention read_attention(const Reader& layer, const Dimensions& size, Queries queries) {
  Attention attention = read_attention_heads(layer, size);
  const int inner = size.heads * size.head_size;
  read_projections(layer, size.width, queries == Queries::gated ? 2 * inner : inner, attention);
  if (queries == Queries::gated) split_output_gate(layer, attention);
  attention.output = layer.linear("attn_output", size.width, inner);
  return attention;
}

Attention read_normed_attention(const Reader& layer, const Dimensions& size, Queries queries) {
  Attention attention = read_attention(layer, size, queries);
  attention.query_norm = layer.rms_norm("attn_q_norm", size.head_size);
  attention.key_norm = layer.rms_norm("attn_k_norm", size.head_size);
  return attention;
}

void import_feed_forward(const Importer& layer, Bias bias) {
  layer.set_count("feed_forward_length",
                  layer.config().count("intermediate_size", kMaxHiddenWidth));
  layer.rename("mlp.gate_proj", "ffn_gate", bias);
  layer.rename("mlp.up_proj", "ffn_up", bias);
  layer.rename("mlp.down_proj", "ffn_down", bias);
}

FeedForward read_feed_forward(const Reader& layer, int width, Activation activation) {
  if (layer.has("ffn_gate_inp.weight")) layer.allow_only("expert_count", 0);
  const int hidden = layer.count("feed_forward_length", kMaxHiddenWidth);
  return {.activation = activation,
          .gate = layer.linear("ffn_gate", hidden, width),
          .up = layer.linear("ffn_up", hidden, width),
          .down = layer.linear("ffn_down", width, hidden)};
}

void add_plain_layers(const Reader& model, const Dimensions& size, Blueprint& blueprint) {
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_attention(layer, size);
    attention.window = read_window(layer);
    blueprint.add(i, Block{layer.rms_norm("attn_norm", size.width), std::move(attention)});
    Block second;
    if (layer.has("ffn_gate_inp.weight")) {
      second.body = read_routed_experts(layer, size.width, "feed_forward_length");
    } else {
      second.body = read_feed_forward(layer, size.width);
    }
    second.input_norm = layer.rms_norm("ffn_norm", size.width);
    blueprint.add(i, std::move(second));
  }
}

int layers_before_head(const Reader& model) {
  const int blocks = model.count("block_count", kMaxLayers);
  return blocks - model.count_or_zero(kHeadCountKey, blocks - 1);
}

void add_head_to_counts(const Importer& model, int layers) {
  model.set_count("block_count", layers + 1);
  model.set_count(kHeadCountKey, 1);
}

void ignore_further_heads(const Importer& model, std::string_view count_key,
                          std::string_view prefix, int first_layer, int layers_in_head) {
  const Config& config = model.config();
  const int heads = config.has(count_key) ? config.integer(count_key, 0, kMaxLayers) : 0;
  for (int i = layers_in_head; i < heads * layers_in_head; ++i) {
    model.ignore(fmt::format("{}{}.", prefix, first_layer + i));
  }
}

std::optional<Reader> find_draft_head(const Reader& model) {
  const int first = layers_before_head(model);
  const int blocks = model.count("block_count", kMaxLayers);
  if (first == blocks || !model.layer(first).has("nextn.eh_proj.weight")) return std::nullopt;
  for (int i = first + 1; i < blocks; ++i) model.layer(i).pass_over();
  return model.layer(first);
}

DraftHead read_draft_head(const Reader& layer, const Blueprint& model, Block attention,
                          Block feed_forward) {
  const Shape table = shape_of(model.vocabulary_size, model.width);
  return {.token_embedding = layer.optional_tensor("nextn.embed_tokens.weight", table),
          .embedding_norm = layer.rms_norm("nextn.enorm", model.width),
          .hidden_norm = layer.rms_norm("nextn.hnorm", model.width),
          .merge = layer.unbiased("nextn.eh_proj", model.width, 2 * model.width),
          .attention = std::move(attention),
          .feed_forward = std::move(feed_forward),
          .final_norm = layer.has("nextn.shared_head_norm.weight")
                            ? layer.rms_norm("nextn.shared_head_norm", model.width)
                            : model.final_norm,
          .head = layer.has("nextn.shared_head_head.weight")
                      ? layer.unbiased("nextn.shared_head_head", model.vocabulary_size, model.width)
                      : Linear{}};
}

}  // namespace lockstep::model
