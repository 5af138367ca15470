// DeepSeek V2, V3 and R1, and GLM-4.7-Flash, which GGUF all calls deepseek2. Each layer is
//
//   x += latent_attention(rms_norm(x))
//   x += feed_forward(rms_norm(x))         SwiGLU in the first layers, and after those SwiGLU
//                                          experts beside shared ones
//
// V2 scores its experts by a softmax, and the others by sigmoids with a selection bias. One more
// layer may follow, as a multi-token prediction head.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/transform.h"
#include "kernels/kernels.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kQueryRankKey = "attention.q_lora_rank";
constexpr std::string_view kLatentKey = "attention.kv_lora_rank";
constexpr std::string_view kDenseLayersKey = "leading_dense_block_count";
/// A note, for adapters, that the importer has reordered a folder whose halves rotate together.
constexpr std::string_view kFolderPairingKey = "lockstep.folder_pairing";
/// The file holds a tenth of transformers' mscale_all_dim under kYarnStrengthKey.
constexpr double kStrengthUnit = 0.1;

struct LatentSizes {
  int layers = 0;  // without a prediction head
  int width = 0;
  int heads = 0;
  int query_rank = 0;  // 0 if one projection makes the queries
  int latent = 0;
  int plain = 0;    // the part of a head's query that RoPE leaves alone
  int rotated = 0;  // the rest of it
  int value = 0;
};

/// Splits the projection from the latent to each head's key and value. The keys' part is
/// transposed, so that it projects a query to the latent's space.
std::pair<Tensor, Tensor> split_keys_and_values(const Tensor& both, const LatentSizes& size) {
  std::vector<Tensor> keys;
  std::vector<Tensor> values;
  for (int head = 0; head < size.heads; ++head) {
    const int first = head * (size.plain + size.value);
    keys.push_back(formats::transpose(formats::slice_rows(both, first, size.plain)));
    values.push_back(formats::slice_rows(both, first + size.plain, size.value));
  }
  return {stack(std::move(keys)), stack(std::move(values))};
}

// llama.cpp's head sizes are those of the cache, and the `_mla` ones are those of the model.
LatentSizes import_latent_sizes(const Importer& model) {
  const Config& config = model.config();
  require_causal(config);
  const LatentSizes size{
      .layers = config.count("num_hidden_layers", kMaxLayers - 1),
      .width = config.count("hidden_size", kMaxWidth),
      .heads = config.count("num_attention_heads", kMaxHeads),
      .query_rank = config.has("q_lora_rank") ? config.count("q_lora_rank", kMaxWidth) : 0,
      .latent = config.count("kv_lora_rank", kMaxHeadSize),
      .plain = config.count("qk_nope_head_dim", kMaxHeadSize),
      .rotated = config.count("qk_rope_head_dim", kMaxHeadSize),
      .value = config.count("v_head_dim", kMaxHeadSize)};
  if (size.rotated % 2 != 0) config.reject("qk_rope_head_dim", "an even number");
  model.set_count("block_count", size.layers);
  model.set_count("context_length", config.count("max_position_embeddings", kMaxContext));
  model.set_count("embedding_length", size.width);
  model.set_count("attention.head_count", size.heads);
  model.set_count("attention.head_count_kv", 1);
  model.set_count(kQueryRankKey, size.query_rank);
  model.set_count(kLatentKey, size.latent);
  model.set_count("attention.key_length", size.latent + size.rotated);
  model.set_count("attention.value_length", size.latent);
  model.set_count("attention.key_length_mla", size.plain + size.rotated);
  model.set_count("attention.value_length_mla", size.value);
  model.set_number("attention.layer_norm_rms_epsilon", config.number("rms_norm_eps"));
  return size;
}

void import_deepseek_rope(const Importer& model, const LatentSizes& size) {
  const Config settings = rope_settings(model.config());
  settings.allow_only(settings.has("rope_type") ? "rope_type" : "type", {"default", "yarn"});
  if (const double strength = settings.number("mscale_all_dim", 0); strength != 0) {
    model.set_number(kYarnStrengthKey, kStrengthUnit * strength);
  }
  import_whole_head_rope(model, size.rotated);
}

/// The order in which neighbours rotate together, for runs that each end with a rotated part.
std::vector<std::size_t> paired_order(std::size_t runs, std::size_t run, std::size_t rotated) {
  return interleaved_order(runs, run, rotated, run - rotated);
}

/// For a projection to `runs` equal runs of outputs, each of which ends with a rotated part. In
/// GGUF neighbours rotate together, as in nearly every folder of this family.
void import_rotated(const Importer& layer, std::string_view from, std::string_view to, int runs,
                    int run, int inputs, const LatentSizes& size) {
  Tensor weight =
      layer.take(fmt::format("self_attn.{}.weight", from), shape_of(runs * run, inputs));
  if (!layer.config().flag("rope_interleave", true)) {
    weight = formats::permute_rows(weight, paired_order(runs, run, size.rotated));
    layer.metadata().set(kFolderPairingKey, "halves");
  }
  layer.put(fmt::format("{}.weight", to), std::move(weight));
}

void import_latent_attention(const Importer& layer, const LatentSizes& size) {
  const int query_size = size.plain + size.rotated;
  if (size.query_rank > 0) {
    layer.rename("self_attn.q_a_proj", "attn_q_a");
    layer.rename("self_attn.q_a_layernorm", "attn_q_a_norm");
    import_rotated(layer, "q_b_proj", "attn_q_b", size.heads, query_size, size.query_rank, size);
  } else {
    import_rotated(layer, "q_proj", "attn_q", size.heads, query_size, size.width, size);
  }
  import_rotated(layer, "kv_a_proj_with_mqa", "attn_kv_a_mqa", 1, size.latent + size.rotated,
                 size.width, size);
  layer.rename("self_attn.kv_a_layernorm", "attn_kv_a_norm");
  auto [keys, values] = split_keys_and_values(
      layer.take("self_attn.kv_b_proj.weight",
                 shape_of(size.heads * (size.plain + size.value), size.latent)),
      size);
  layer.put("attn_k_b.weight", std::move(keys));
  layer.put("attn_v_b.weight", std::move(values));
  layer.rename("self_attn.o_proj", "attn_output");
}

void import_deepseek_v2_routing(const Importer& layer) {
  const Config& config = layer.config();
  config.allow_only("scoring_func", {"softmax"});
  config.allow_only("topk_method", {"greedy", "group_limited_greedy"});
  // DeepSeek's own code and transformers disagree on what this does. No published model sets it.
  config.allow_only("norm_topk_prob", {"false"});
  layer.set_number("expert_weights_scale", config.number("routed_scaling_factor", 1));
  if (config.is_absent_or("topk_method", R"("greedy")")) return;
  const int groups = config.count("n_group", kMaxExperts);
  layer.set_count("expert_group_count", groups);
  layer.set_count("expert_group_used_count", config.count("topk_group", groups));
}

void import_deepseek_v3_routing(const Importer& layer) {
  layer.config().allow_only("scoring_func", {"sigmoid"});
  layer.config().allow_only("topk_method", {"noaux_tc"});
  import_sigmoid_routing(layer, "mlp.gate.e_score_correction_bias");
}

int count_dense_layers(const Config& config, int layers) {
  config.allow_only("moe_layer_freq", {"1"});
  if (!config.has("n_routed_experts")) return layers;
  if (!config.has("mlp_layer_types")) {
    return std::min(config.integer("first_k_dense_replace", 0, kMaxLayers), layers);
  }
  const std::vector<std::string> types = config.texts("mlp_layer_types");
  std::vector<std::string> expected(std::ranges::count(types, "dense"), "dense");
  expected.resize(layers, "sparse");
  if (types != expected) {
    config.reject("mlp_layer_types", fmt::format("{} types, with dense before sparse", layers),
                  ErrorKind::unsupported);
  }
  return static_cast<int>(std::ranges::count(types, "dense"));
}

void import_deepseek(const Importer& model, void (*import_routing)(const Importer& layer)) {
  Config& config = model.config();
  config.set_defaults(R"({"rms_norm_eps": 1e-6, "q_lora_rank": 1536, "kv_lora_rank": 512,
                          "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128})");
  require_published_code(config, "modeling_deepseek.DeepseekV");
  config.allow_only("hidden_act", {"silu", "swish"});
  config.allow_only("attention_bias", {"false"});
  config.allow_only("mlp_bias", {"false"});
  const LatentSizes size = import_latent_sizes(model);
  import_deepseek_rope(model, size);
  import_embedding(model);
  model.rename("norm", "output_norm");

  const int dense_layers = count_dense_layers(config, size.layers);
  const int hidden = config.count("moe_intermediate_size", kMaxHiddenWidth);
  const int shared =
      config.has("n_shared_experts") ? config.integer("n_shared_experts", 0, kMaxExperts) : 0;
  model.set_count(kDenseLayersKey, dense_layers);
  model.set_count("feed_forward_length", config.count("intermediate_size", kMaxHiddenWidth));
  model.set_count("expert_feed_forward_length", hidden);
  model.set_count("expert_shared_count", shared);
  const Importer head = model.layer(size.layers);
  const bool has_head = head.has("eh_proj.weight");
  for (int i = 0; i < size.layers + (has_head ? 1 : 0); ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    import_latent_attention(layer, size);
    layer.rename("post_attention_layernorm", "ffn_norm");
    if (i < dense_layers) {
      import_feed_forward(layer);
      continue;
    }
    import_routed_experts(layer, size.width, hidden, {});
    import_routing(layer);
    if (shared == 0) continue;
    layer.rename("mlp.shared_experts.gate_proj", "ffn_gate_shexp");
    layer.rename("mlp.shared_experts.up_proj", "ffn_up_shexp");
    layer.rename("mlp.shared_experts.down_proj", "ffn_down_shexp");
  }
  if (!has_head) return;
  add_head_to_counts(model, size.layers);
  ignore_further_heads(model, "num_nextn_predict_layers", "layers.", size.layers);
  head.rename("enorm", "nextn.enorm");
  head.rename("hnorm", "nextn.hnorm");
  head.rename("eh_proj", "nextn.eh_proj");
  for (const auto& [from, to] : {std::pair{"embed_tokens", "nextn.embed_tokens"},
                                 std::pair{"shared_head.norm", "nextn.shared_head_norm"},
                                 std::pair{"shared_head.head", "nextn.shared_head_head"}}) {
    if (head.has(fmt::format("{}.weight", from))) head.rename(from, to);
  }
}

void import_deepseek_v2(const Importer& model) {
  model.config().set_defaults(R"({"max_position_embeddings": 2048, "first_k_dense_replace": 0,
                                  "n_routed_experts": 64, "n_shared_experts": 2})");
  model.config().allow_only("rope_interleave", {"true"});
  import_deepseek(model, import_deepseek_v2_routing);
}

void import_deepseek_v3(const Importer& model) {
  model.config().set_defaults(R"({
    "max_position_embeddings": 4096, "first_k_dense_replace": 3, "n_routed_experts": 256,
    "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
    "routed_scaling_factor": 2.5})");
  import_deepseek(model, import_deepseek_v3_routing);
}

void import_glm4_moe_lite(const Importer& model) {
  model.config().set_defaults(R"({
    "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 768,
    "qk_nope_head_dim": 192, "v_head_dim": 256, "first_k_dense_replace": 1, "n_routed_experts": 64,
    "n_shared_experts": 1, "num_experts_per_tok": 4, "n_group": 1, "topk_group": 1,
    "routed_scaling_factor": 1.8})");
  import_deepseek(model, import_deepseek_v3_routing);
}

// Files from before the projection was split have the model's head sizes under the usual keys.
LatentSizes read_latent_sizes(const Reader& model, const Dimensions& common) {
  const int value_length = model.count("attention.value_length", kMaxHeadSize);
  const int query_size = model.count("attention.key_length_mla", kMaxHeadSize, common.head_size);
  const int rotated = model.count("rope.dimension_count", query_size - 1);
  model.count("attention.head_count_kv", common.heads, 1);  // either value means one latent
  const LatentSizes size{
      .layers = layers_before_head(model),
      .width = common.width,
      .heads = common.heads,
      .query_rank = model.count_or_zero(kQueryRankKey, kMaxWidth),
      .latent = model.count(kLatentKey, kMaxHeadSize),
      .plain = query_size - rotated,
      .rotated = rotated,
      .value = model.count("attention.value_length_mla", kMaxHeadSize, value_length)};
  // The runner's limits are checked here as well, so that such a file can go to libllama.
  if (size.latent % kernels::kPanelRows != 0 || size.value % kernels::kPanelRows != 0 ||
      std::cmp_greater(size.latent + size.rotated, kernels::kMaxHeadSize)) {
    model.reject(kLatentKey, fmt::format("{} with values of {}", size.latent, size.value),
                 fmt::format("multiples of {}, and at most {} with the rotated part",
                             kernels::kPanelRows, kernels::kMaxHeadSize),
                 ErrorKind::unsupported);
  }
  return size;
}

std::pair<Tensor, Tensor> read_keys_and_values(const Reader& layer, const LatentSizes& size) {
  if (!layer.has("attn_kv_b.weight")) {
    return {layer.tensor("attn_k_b.weight", shape_of(size.heads, size.latent, size.plain)),
            layer.tensor("attn_v_b.weight", shape_of(size.heads, size.value, size.latent))};
  }
  // ik_llama.cpp's converter adds the two parts to the whole, as plain matrices.
  layer.optional_tensor("attn_k_b.weight", shape_of(size.heads * size.latent, size.plain));
  layer.optional_tensor("attn_v_b.weight", shape_of(size.heads * size.value, size.latent));
  const Tensor both = layer.tensor("attn_kv_b.weight",
                                   shape_of(size.heads * (size.plain + size.value), size.latent));
  auto [keys, values] = split_keys_and_values(both, size);
  // Blocks cannot be transposed, and F16 keeps their values without a second coarse rounding.
  if (formats::is_quantised(both.type)) keys = formats::retype(keys, formats::TensorType::f16);
  return {std::move(keys), std::move(values)};
}

std::vector<Linear> linear_per_head(const Tensor& all) {
  std::vector<Linear> heads;
  for (std::size_t head = 0; head < all.shape[0]; ++head) {
    heads.push_back(
        {regroup_rows(formats::slice_rows(all, head, 1), {all.shape[1], all.shape[2]})});
  }
  return heads;
}

void read_deltas_of_heads(const Reader& layer, const LatentSizes& size,
                          LatentAttention& attention) {
  const std::vector<Delta> whole = layer.deltas("attn_kv_b");
  for (int head = 0; head < size.heads; ++head) {
    std::vector<Delta>& keys = attention.keys[head].deltas;
    std::vector<Delta>& values = attention.values[head].deltas;
    if (!layer.has("attn_kv_b.weight")) {
      keys = layer.deltas("attn_k_b", head);
      values = layer.deltas("attn_v_b", head);
    }
    const int first = head * (size.plain + size.value);
    for (const Delta& delta : whole) {
      keys.push_back(transposed(slice_outputs(delta, first, size.plain)));
      values.push_back(slice_outputs(delta, first + size.plain, size.value));
    }
  }
}

Reordering reorder_deepseek(const Reader& layer, std::string_view matrix) {
  if (!layer.metadata().contains(kFolderPairingKey)) return {};
  const int query_size = layer.count("attention.key_length_mla", kMaxHeadSize);
  const int rotated = layer.count("rope.dimension_count", query_size - 1);
  if (matrix == "attn_q" || matrix == "attn_q_b") {
    const int heads = layer.count("attention.head_count", kMaxHeads);
    return {.outputs = paired_order(heads, query_size, rotated)};
  }
  if (matrix != "attn_kv_a_mqa") return {};
  return {.outputs = paired_order(1, layer.count(kLatentKey, kMaxHeadSize) + rotated, rotated)};
}

Block read_latent_attention(const Reader& layer, const LatentSizes& size, float scale) {
  const int queries = size.heads * (size.plain + size.rotated);
  const auto [keys, values] = read_keys_and_values(layer, size);
  LatentAttention attention{
      .heads = size.heads,
      .latent_size = size.latent,
      .rotated_size = size.rotated,
      .latent = layer.unbiased("attn_kv_a_mqa", size.latent + size.rotated, size.width),
      .latent_norm = layer.rms_norm("attn_kv_a_norm", size.latent),
      .keys = linear_per_head(keys),
      .values = linear_per_head(values),
      .output = layer.unbiased("attn_output", size.width, size.heads * size.value),
      .scale = scale};
  read_deltas_of_heads(layer, size, attention);
  if (size.query_rank > 0) {
    attention.query_latent = layer.unbiased("attn_q_a", size.query_rank, size.width);
    attention.query_norm = layer.rms_norm("attn_q_a_norm", size.query_rank);
    attention.query = layer.unbiased("attn_q_b", queries, size.query_rank);
  } else {
    attention.query = layer.unbiased("attn_q", queries, size.width);
  }
  return {layer.rms_norm("attn_norm", size.width), std::move(attention)};
}

Block read_deepseek_network(const Reader& layer, int width) {
  Block block{.input_norm = layer.rms_norm("ffn_norm", width)};
  const int shared = layer.count_or_zero("expert_shared_count", kMaxExperts);
  if (layer.layer_index() < layer.count_or_zero(kDenseLayersKey, kMaxLayers)) {
    block.body = read_feed_forward(layer, width);
    return block;
  }
  // GLM's first files do not name their scores, but only sigmoids come with a bias.
  using Scores = Routing::Scores;
  Routing routing = read_routing(
      layer, {.normalise = false,
              .scores = layer.has("exp_probs_b.bias") ? Scores::sigmoid : Scores::softmax});
  // V2 ranks a group by its best expert. llama.cpp takes the best two there too, as V3 does.
  if (routing.scores == Scores::softmax) routing.group_top = 1;
  constexpr std::string_view kSizeKey = "expert_feed_forward_length";
  Experts experts = read_experts(layer, width, kSizeKey, std::move(routing), {});
  if (shared > 0) {
    // The shared experts are stored as one, whose size is the sum of theirs.
    const int hidden = shared * layer.count(kSizeKey, kMaxHiddenWidth / shared);
    experts.shared = {.gate = layer.unbiased("ffn_gate_shexp", hidden, width),
                      .up = layer.unbiased("ffn_up_shexp", hidden, width),
                      .down = layer.unbiased("ffn_down_shexp", width, hidden)};
  }
  block.body = std::move(experts);
  return block;
}

Blueprint describe_deepseek(const Reader& model) {
  model.allow_only("attention.temperature_scale", 0);  // Mistral Large 3 has it
  const Dimensions common = read_dimensions(model, {"attention.value_length"});
  const LatentSizes size = read_latent_sizes(model, common);
  Blueprint blueprint = read_embedding(model, common);

  // With a strength, YaRN's magnitude applies to whole queries and keys, so it leaves RoPE and
  // goes into the softmax's scale.
  const double strength = model.number(kYarnStrengthKey, 0) / kStrengthUnit;
  blueprint.ropes = {read_rope(model, size.rotated, RopePairing::adjacent,
                               YarnStrengths{.above = strength != 0 ? 0.0 : 1.0})};
  const double magnitude = read_yarn_magnitude(model, strength);
  const auto scale =
      static_cast<float>(magnitude * magnitude / std::sqrt(size.plain + size.rotated));

  for (int i = 0; i < size.layers; ++i) {
    blueprint.add(i, read_latent_attention(model.layer(i), size, scale));
    blueprint.add(i, read_deepseek_network(model.layer(i), size.width));
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  if (const std::optional<Reader> head = find_draft_head(model)) {
    blueprint.draft_head =
        read_draft_head(*head, blueprint, read_latent_attention(*head, size, scale),
                        read_deepseek_network(*head, size.width));
  }
  return blueprint;
}

constexpr std::string_view kDeepSeekSettings[] = {"auto_map"};

}  // namespace

std::vector<Architecture> deepseek_family() {
  return reordered_by(
      reorder_deepseek,
      {
          {"deepseek_v2", "deepseek2", import_deepseek_v2, describe_deepseek, kDeepSeekSettings},
          {"deepseek_v3", "deepseek2", import_deepseek_v3, describe_deepseek, kDeepSeekSettings},
          {"glm4_moe_lite", "deepseek2", import_glm4_moe_lite, describe_deepseek},
      });
}

}  // namespace lockstep::model
