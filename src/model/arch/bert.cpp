// BERT, an encoder with learned positions. A layer norm follows the embedding, and each layer is
//
//   x = layer_norm(x + attention(x))       in which every token sees the whole text
//   x = layer_norm(x + down(gelu(up(x))))
//
// RoBERTa, XLM-RoBERTa and DistilBERT differ only in what they call things, and GGUF gives them all
// one name. MPNet also adds to each attention score a learned bias for the distance between tokens.

#include "model/arch/bert.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "formats/transform.h"
#include "model/arch/architectures.h"

namespace lockstep::model {
namespace {

/// A family's keys in config.json, and its modules within a layer.
struct BertNames {
  std::string_view layers, width, heads, hidden, activation;
  std::string_view layer_prefix;
  std::string_view query, key, value, output, attention_norm, up, down, output_norm;
};

constexpr BertNames kBertNames{.layers = "num_hidden_layers",
                               .width = "hidden_size",
                               .heads = "num_attention_heads",
                               .hidden = "intermediate_size",
                               .activation = "hidden_act",
                               .layer_prefix = "encoder.layer",
                               .query = "attention.self.query",
                               .key = "attention.self.key",
                               .value = "attention.self.value",
                               .output = "attention.output.dense",
                               .attention_norm = "attention.output.LayerNorm",
                               .up = "intermediate.dense",
                               .down = "output.dense",
                               .output_norm = "output.LayerNorm"};

constexpr BertNames kDistilBertNames{.layers = "n_layers",
                                     .width = "dim",
                                     .heads = "n_heads",
                                     .hidden = "hidden_dim",
                                     .activation = "activation",
                                     .layer_prefix = "layer",
                                     .query = "attention.q_lin",
                                     .key = "attention.k_lin",
                                     .value = "attention.v_lin",
                                     .output = "attention.out_lin",
                                     .attention_norm = "sa_layer_norm",
                                     .up = "ffn.lin1",
                                     .down = "ffn.lin2",
                                     .output_norm = "output_layer_norm"};

constexpr BertNames kMpNetNames = [] {
  BertNames names = kBertNames;
  names.query = "attention.attn.q";
  names.key = "attention.attn.k";
  names.value = "attention.attn.v";
  names.output = "attention.attn.o";
  names.attention_norm = "attention.LayerNorm";
  return names;
}();

// transformers has these built in, whatever the configuration says.
constexpr int kMpNetBuckets = 32;
constexpr int kMpNetReach = 128;
constexpr int kMpNetFirstPosition = 2;

/// Models that began in TensorFlow have gamma and beta for the weight and the bias.
void import_bert_norm(const Importer& model, std::string_view from, std::string_view to) {
  if (!model.has(fmt::format("{}.gamma", from))) return model.rename(from, to, Bias::present);
  model.put(fmt::format("{}.weight", to), model.take(fmt::format("{}.gamma", from)));
  model.put(fmt::format("{}.bias", to), model.take(fmt::format("{}.beta", from)));
}

/// `first_position` is the row of the position table that a text starts at.
void import_bert_family(const Importer& model, const BertNames& names, int first_position = 0) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 512, "layer_norm_eps": 1e-12})");
  config.allow_only(names.activation, {"gelu"});
  config.allow_only("position_embedding_type", {"absolute"});
  config.allow_only("is_decoder", {"false"});
  config.allow_only("is_causal", {"false"});
  const int layers = config.count(names.layers, kMaxLayers);
  const int width = config.count(names.width, kMaxWidth);
  const int positions = config.integer("max_position_embeddings", first_position + 1, kMaxContext);
  model.set_count("block_count", layers);
  model.set_count("context_length", positions - first_position);
  model.set_count("embedding_length", width);
  model.set_count("feed_forward_length", config.count(names.hidden, kMaxHiddenWidth));
  model.set_count("attention.head_count", config.count(names.heads, kMaxHeads));
  model.set_number("attention.layer_norm_epsilon", config.number("layer_norm_eps"));
  model.set_flag("attention.causal", false);

  model.rename("embeddings.word_embeddings", "token_embd");
  const Tensor table =
      model.take("embeddings.position_embeddings.weight", shape_of(positions, width));
  model.put("position_embd.weight",
            formats::slice_rows(table, first_position, positions - first_position));
  if (model.has("embeddings.token_type_embeddings.weight")) {
    model.rename("embeddings.token_type_embeddings", "token_types");
  }
  import_bert_norm(model, "embeddings.LayerNorm", "token_embd_norm");
  for (int i = 0; i < layers; ++i) {
    const Importer layer = model.layer(i, fmt::format("{}.{}.", names.layer_prefix, i));
    layer.rename(names.query, "attn_q", Bias::present);
    layer.rename(names.key, "attn_k", Bias::present);
    layer.rename(names.value, "attn_v", Bias::present);
    layer.rename(names.output, "attn_output", Bias::present);
    import_bert_norm(layer, names.attention_norm, "attn_output_norm");
    layer.rename(names.up, "ffn_up", Bias::present);
    layer.rename(names.down, "ffn_down", Bias::present);
    import_bert_norm(layer, names.output_norm, "layer_output_norm");
  }
  // Tables of constants, and the heads that served in pretraining.
  for (const char* unused : {"position_ids", "token_type_ids", "pooler.", "cls.predictions.",
                             "cls.seq_relationship.", "lm_head.", "vocab_"}) {
    model.ignore(unused);
  }
}

void import_bert(const Importer& model) {
  if (is_sequence_classifier(model.config())) {
    model.rename("pooler.dense", "cls", Bias::present);
    import_scores(model, "classifier", Bias::present);
  }
  import_bert_family(model, kBertNames);
}

void import_roberta_head(const Importer& model) {
  if (!is_sequence_classifier(model.config())) return;
  model.rename("classifier.dense", "cls", Bias::present);
  import_scores(model, "classifier.out_proj", Bias::present);
}

void import_roberta(const Importer& model) {
  Config& config = model.config();
  import_roberta_head(model);
  config.set_defaults(R"({"pad_token_id": 1})");
  import_bert_family(model, kBertNames, config.integer("pad_token_id", 0, kMaxVocabulary) + 1);
}

void import_mpnet(const Importer& model) {
  model.config().allow_only("relative_attention_num_buckets", {"32"});
  import_roberta_head(model);
  model.rename("encoder.relative_attention_bias", "attn_rel_b");
  import_bert_family(model, kMpNetNames, kMpNetFirstPosition);
}

void import_distilbert(const Importer& model) { import_bert_family(model, kDistilBertNames); }

Blueprint read_with_positions(const Reader& model, const Dimensions& size,
                              const BertLayers& layers) {
  Blueprint blueprint = read_bert_layers(model, size, layers);
  blueprint.position_embedding =
      model.tensor("position_embd.weight", shape_of(blueprint.context_length, size.width));
  return blueprint;
}

Blueprint describe_bert(const Reader& model) {
  return read_with_positions(model, read_bert_dimensions(model), {});
}

// Half of the buckets are for the keys after the query. In each half, a distance under 8 has a
// bucket to itself, and from there a new one starts each time the distance grows by sqrt(2).
std::size_t mpnet_bucket(int distance) {
  constexpr int half = kMpNetBuckets / 2;
  constexpr int exact = half / 2;
  int bucket = std::min(std::abs(distance), exact);
  while (bucket >= exact && bucket < half - 1 &&
         distance * distance >= (2 * exact * exact) << (bucket - exact)) {
    ++bucket;
  }
  return distance > 0 ? half + bucket : bucket;
}

Blueprint describe_mpnet(const Reader& model) {
  const Dimensions size = read_bert_dimensions(model);
  std::vector<std::size_t> buckets;
  for (int distance = -kMpNetReach; distance <= kMpNetReach; ++distance) {
    buckets.push_back(mpnet_bucket(distance));
  }
  const Tensor table = model.tensor("attn_rel_b.weight", shape_of(kMpNetBuckets, size.heads));
  return read_with_positions(model, size,
                             {.position_bias = formats::permute_rows(table, std::move(buckets))});
}

}  // namespace

Dimensions read_bert_dimensions(const Reader& model) {
  if (model.flag("attention.causal", false)) {
    model.reject("attention.causal", "true", "false", ErrorKind::unsupported);
  }
  Dimensions size{.layers = model.count("block_count", kMaxLayers),
                  .width = model.count("embedding_length", kMaxWidth),
                  .heads = model.count("attention.head_count", kMaxHeads)};
  if (size.width % size.heads != 0) {
    model.reject("attention.head_count", fmt::to_string(size.heads),
                 fmt::format("a divisor of the width, {}", size.width));
  }
  size.head_size = size.width / size.heads;
  model.allow_only("attention.key_length", static_cast<float>(size.head_size));
  model.allow_only("attention.value_length", static_cast<float>(size.head_size));
  return size;
}

FeedForward read_bert_network(const Reader& layer, int width) {
  const int hidden = layer.count("feed_forward_length", kMaxHiddenWidth);
  return {.activation = Activation::gelu,
          .up = layer.linear("ffn_up", hidden, width),
          .down = layer.linear("ffn_down", width, hidden)};
}

Blueprint read_bert_layers(const Reader& model, const Dimensions& size, const BertLayers& layers) {
  Blueprint blueprint = read_embedding(model, size);
  blueprint.head = {};
  if (model.has("token_types.weight")) {
    const std::size_t types = std::max<std::size_t>(model.rows("token_types.weight"), 1);
    blueprint.type_embedding = model.tensor("token_types.weight", shape_of(types, size.width));
  }
  // The norm after one block's sum is the input norm of the next.
  Norm norm = model.layer_norm("token_embd_norm", size.width);
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    layer.allow_only("attention.head_count_kv", static_cast<float>(size.heads));
    Attention attention = read_attention(layer, size);
    attention.rope = layers.rope;
    attention.causal = false;
    attention.position_bias = layers.position_bias;
    blueprint.add(i, Block{norm, std::move(attention), {}, NormPosition::post});
    auto network =
        layers.read_network ? layers.read_network(layer) : read_bert_network(layer, size.width);
    norm = layer.layer_norm("attn_output_norm", size.width);
    blueprint.add(i, Block{norm, std::move(network), {}, NormPosition::post});
    norm = layer.layer_norm("layer_output_norm", size.width);
  }
  blueprint.final_norm = norm;
  blueprint.scoring_head = read_scoring_head(model, size.width);
  return blueprint;
}

std::vector<Architecture> bert_family() {
  return {
      {"bert", "bert", import_bert, describe_bert},
      {"distilbert", "bert", import_distilbert, describe_bert},
      {"mpnet", "mpnet", import_mpnet, describe_mpnet},
      {"roberta", "bert", import_roberta, describe_bert},
      {"xlm-roberta", "bert", import_roberta, describe_bert},
  };
}

}  // namespace lockstep::model
