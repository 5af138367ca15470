// EAGLE-3 and 3.1, as their authors, SpecForge, AngelSlim, NVIDIA and the speculators library save
// them. The layers are Llama's, or Qwen3's with norms on queries and keys. There is usually one.

#include <algorithm>

#include "base/error.h"
#include "formats/transform.h"
#include "model/drafters/drafter_parts.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kEagleTapsKey = "eagle_aux_hidden_state_layer_ids";

// NVIDIA's trainer keeps its options here, and some of them make another kind of drafter.
void check_eagle_options(const Config& options) {
  options.allow_keys({kEagleTapsKey, "use_aux_hidden_state", "use_input_layernorm_in_first_layer",
                      "use_last_layernorm", "use_mtp_layernorm", "next_layer_regular",
                      "parallel_draft_step", "parallel_draft_heads_num_layers", "has_lm_head",
                      "num_aux_hidden_states", "target_hidden_size", "norm_before_residual",
                      "norm_before_fc", "fc_norm", "norm_output"});
  for (const char* key : {"use_aux_hidden_state", "use_input_layernorm_in_first_layer",
                          "use_last_layernorm", "next_layer_regular"}) {
    options.allow_only(key, {"true"});
  }
  options.allow_only("use_mtp_layernorm", {"false"});
  options.allow_only("parallel_draft_step", {"1"});
}

// A list at the top names the layers whose inputs are read. One in eagle_config may name those
// whose outputs are, and SGLang tells the two apart as this does: the usual first output is 1's.
void import_eagle_taps(const Importer& model, const Config& whole, const Config& options) {
  const bool is_nested = !whole.has(kEagleTapsKey);
  if (is_nested && !options.has(kEagleTapsKey)) return;
  std::vector<int> taps = (is_nested ? options : whole).integers(kEagleTapsKey);
  if (taps.empty()) return;
  if (is_nested && taps.front() == 1) {
    for (int& layer : taps) layer = std::min(layer, kMaxLayers) + 1;
  }
  model.set_counts(kTapsKey, taps);
}

/// Moves a tensor whose rows are whole heads, and makes neighbours of the dimensions that rotate
/// together, as in Llama's GGUF files.
void import_rotated_heads(const Importer& layer, const std::string& from, const std::string& to,
                          const Dimensions& size) {
  const Tensor stored = layer.take(from);
  const auto head_size = static_cast<std::size_t>(size.head_size);
  const std::size_t rows = stored.shape.empty() ? 0 : stored.shape.front();
  if (rows == 0 || rows % head_size != 0 || rows > head_size * size.heads) {
    fail(ErrorKind::invalid_file, "{}: the tensor {} has {} rows; expected up to {} heads of {}",
         layer.metadata().source(), stored.name, rows, size.heads, head_size);
  }
  const int rotated = rotated_dimensions(layer.config(), size);
  layer.put(to,
            formats::permute_rows(stored, interleaved_order(rows / head_size, head_size, rotated)));
}

void import_eagle_layer(const Importer& layer, const Dimensions& size) {
  layer.rename("input_layernorm", "attn_norm");
  for (const std::string side : {"q", "k"}) {
    const auto move = [&](const std::string& from, const std::string& to) {
      const std::string name = fmt::format("self_attn.{}{}", side, from);
      if (layer.has(name))
        import_rotated_heads(layer, name, fmt::format("attn_{}{}", side, to), size);
    };
    move("_proj.weight", ".weight");
    move("_proj.bias", ".bias");
    move("_norm.weight", "_norm.weight");
  }
  layer.rename_as_saved("self_attn.v_proj", "attn_v");
  layer.rename_as_saved("self_attn.o_proj", "attn_output");
  layer.rename("post_attention_layernorm", "ffn_norm");
  import_feed_forward(layer, bias_if(layer.has("mlp.up_proj.bias")));
}

void import_eagle3(const Importer& model, const Config& whole) {
  const Config& config = model.config();
  const Config options = whole.child("eagle_config");
  check_eagle_options(options);
  whole.allow_only("use_aux_hidden_state", {"true"});
  import_eagle_taps(model, whole, options);
  const Dimensions size = import_drafter_ends(model, whole);
  for (const char* key : {"norm_before_residual", "norm_before_fc", "fc_norm", "norm_output"}) {
    if (whole.flag(key, options.flag(key))) model.set_flag(key, true);
  }
  const bool slides = config.flag("use_sliding_window") && config.has("sliding_window");
  import_drafter_windows(model,
                         config.has("layer_types")
                             ? layers_of_type(config, size.layers, "sliding_attention")
                             : std::vector<bool>(size.layers, slides),
                         config, "sliding_window");

  model.rename_as_saved("fc", "fc");
  if (model.has_key("norm_before_fc")) model.rename("input_norm", "enc.output_norm");
  for (int i = 0; model.has(fmt::format("fc_norm.{}.weight", i)); ++i) {
    model.rename(fmt::format("fc_norm.{}", i), fmt::format("fc_norm.{}", i));
  }
  const Importer first =
      model.has("midlayer.hidden_norm.weight") ? model.layer(0, "midlayer.") : model.layer(0);
  if (model.has("mask_hidden")) {
    refuse_drafter_variant(model.metadata().source(), "a P-EAGLE drafter");
  }
  first.rename("hidden_norm", "attn_norm_2");
  for (int i = 0; i < size.layers; ++i) import_eagle_layer(i == 0 ? first : model.layer(i), size);
}

/// The first layer's projections read two rows, which read_attention() does not allow for.
Attention read_joining_attention(const Reader& layer, const Dimensions& size) {
  Attention attention = read_attention_heads(layer, size);
  const int inner = size.heads * size.head_size;
  const int kv_inner = attention.kv_heads * size.head_size;
  attention.query = layer.linear("attn_q", inner, 2 * size.width);
  attention.key = layer.linear("attn_k", kv_inner, 2 * size.width);
  attention.value = layer.linear("attn_v", kv_inner, 2 * size.width);
  attention.output = layer.linear("attn_output", size.width, inner);
  return attention;
}

Attention read_eagle_attention(const Reader& layer, const Dimensions& size) {
  Attention attention =
      layer.layer_index() == 0 ? read_joining_attention(layer, size) : read_attention(layer, size);
  if (layer.has("attn_q_norm.weight")) {
    attention.query_norm = layer.rms_norm("attn_q_norm", size.head_size);
    attention.key_norm = layer.rms_norm("attn_k_norm", size.head_size);
  }
  attention.window = read_window(layer);
  return attention;
}

Fusion read_eagle_fusion(const Reader& model, const Dimensions& size, const DrafterTarget& target) {
  const int depth = target.blueprint.layers();
  const int width = target.blueprint.width;
  Fusion fusion = read_fusion(model, size, target, {2, depth / 2, depth - 3});
  const auto taps = static_cast<int>(fusion.layers.size());
  const bool norms_each = model.flag("fc_norm", false);
  if (model.flag("norm_before_fc", false)) {
    if (norms_each) model.reject("fc_norm", "true", "it or norm_before_fc", ErrorKind::unsupported);
    fusion.tap_norms.push_back(model.rms_norm("enc.output_norm", taps * width));
  }
  for (int i = 0; norms_each && i < taps; ++i) {
    fusion.tap_norms.push_back(model.rms_norm(fmt::format("fc_norm.{}", i), width));
  }
  return fusion;
}

TrainedDrafter describe_eagle3(const Reader& model, const DrafterTarget& target) {
  const Dimensions size = read_dimensions(model, {"logit_scale", "final_logit_softcapping"});
  const Reader first = model.layer(0);
  Eagle3 eagle{.fusion = read_eagle_fusion(model, size, target),
               .embedding_norm = first.rms_norm("attn_norm", size.width),
               .hidden_norm = first.rms_norm("attn_norm_2", size.width),
               .attention = read_eagle_attention(first, size),
               .normalises_residual = model.flag("norm_before_residual", false),
               .carries_normalised = model.flag("norm_output", false)};
  TrainedDrafter drafter = read_drafter_ends(model, size, target);
  drafter.kind = std::move(eagle);
  Blueprint& network = drafter.network;
  network.ropes = {read_rope(model, size.head_size, RopePairing::adjacent)};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    if (i > 0) {
      network.add(
          i, Block{layer.rms_norm("attn_norm", size.width), read_eagle_attention(layer, size)});
    }
    network.add(
        i, Block{layer.rms_norm("ffn_norm", size.width), read_feed_forward(layer, size.width)});
  }
  return drafter;
}

}  // namespace

DrafterKind eagle3_drafter() {
  return {"EAGLE-3", formats::kEagle3Architecture, import_eagle3, describe_eagle3,
          check_stated_target};
}

}  // namespace lockstep::model
