// DFlash, as z-lab, SpecForge and the speculators library save it, and Muse Glimmer's assistant,
// which is the same network. The layers are Qwen3's.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/drafters/drafter_parts.h"

namespace lockstep::model {
namespace {

constexpr int kMaxDFlashBlock = 64;
constexpr std::string_view kMaskTokenKey = "tokenizer.ggml.mask_token_id";

constexpr std::string_view kGlimmerAssistantDefaults = R"({
  "hidden_size": 6656, "intermediate_size": 19968, "num_hidden_layers": 5, "head_dim": 128,
  "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
  "max_position_embeddings": 131072, "sliding_window": 2048, "mask_token_id": 201818,
  "target_layer_ids": [1, 13, 25, 37, 49], "is_causal": false})";

/// The settings that may be in dflash_config or at the top of the file.
struct DFlashSettings {
  Config top;
  Config own = top.child("dflash_config");

  const Config& owner(std::string_view key) const { return own.has(key) ? own : top; }
  bool has(std::string_view key) const { return owner(key).has(key); }
};

// z-lab lists the layers whose outputs are read. If it lists none, they are evenly spread.
std::vector<int> dflash_taps(const DFlashSettings& settings, int layers) {
  if (settings.has("aux_hidden_state_layer_ids")) {
    return settings.top.integers("aux_hidden_state_layer_ids");
  }
  std::vector<int> taps;
  const int depth = stated_target_depth(settings.top);
  if (settings.has("target_layer_ids") || depth == 0) {
    taps = settings.owner("target_layer_ids").integers("target_layer_ids");
  } else if (layers == 1) {
    taps = {depth / 2};
  } else {
    for (int i = 0; i < layers; ++i) {
      taps.push_back(static_cast<int>(std::nearbyint(1 + i * (depth - 4.0) / (layers - 1))));
    }
  }
  for (int& layer : taps) layer = std::min(layer, kMaxLayers) + 1;
  return taps;
}

// Unless the folder says otherwise, the layers that layer_types calls sliding are causal.
void import_dflash_masks(const Importer& model, const DFlashSettings& settings, bool all_slide) {
  const Config& config = model.config();
  const int layers = config.count("num_hidden_layers", kMaxLayers);
  std::vector<bool> sliding = config.has("layer_types")
                                  ? layers_of_type(config, layers, "sliding_attention")
                                  : std::vector<bool>(layers, all_slide);
  const auto typed = std::count(sliding.begin(), sliding.end(), true);
  if (typed == 0 && settings.own.flag("use_swa")) sliding.assign(layers, true);
  const bool has_own_window = settings.own.has("swa_window_size");
  import_drafter_windows(model, sliding, has_own_window ? settings.own : config,
                         has_own_window ? "swa_window_size" : "sliding_window");

  if (config.has("is_causal") || settings.own.has("causal")) {
    model.set_flag("attention.causal", config.flag("is_causal", settings.own.flag("causal")));
  } else if (settings.top.flag("sliding_window_non_causal")) {
    model.set_flag("attention.causal", false);
  } else if (typed == layers) {
    model.set_flag("attention.causal", true);
  }
}

void import_dflash(const Importer& model, const Config& whole) {
  const bool is_glimmer = whole["model_type"].text_or() == formats::kGlimmerAssistantType;
  const bool is_speculator = whole.has("transformer_layer_config");
  if (is_glimmer) model.config().set_defaults(kGlimmerAssistantDefaults);
  const DFlashSettings settings{is_glimmer ? model.config() : whole};
  if (settings.own.has("selector_rank")) {
    refuse_drafter_variant(model.metadata().source(), "a DFlash2 drafter");
  }
  settings.own.allow_only("projector_type", {});
  settings.own.allow_only("attention_mode", {"gqa"});
  settings.own.allow_only("use_aux_hidden_state", {"true"});
  settings.own.allow_keys({"mask_token_id", "target_layer_ids", "block_size", "causal", "use_swa",
                           "swa_window_size", "output_multiplier", "final_logit_softcapping",
                           "input_embedding_scale", "attention_mode", "use_aux_hidden_state",
                           "num_target_layers"});
  whole.allow_only("sample_from_anchor", {"false"});
  import_dflash_masks(model, settings, is_glimmer);
  model.set_counts(kTapsKey,
                   dflash_taps(settings, model.config().count("num_hidden_layers", kMaxLayers)));
  if (!whole.flag("has_embed_tokens", true)) model.ignore("embed_tokens.");
  const Dimensions size = import_drafter_ends(model, whole);

  const int usual_block = is_speculator ? 8 : 16;
  model.set_count("block_size",
                  settings.has("block_size")
                      ? settings.owner("block_size").integer("block_size", 2, kMaxDFlashBlock)
                      : usual_block);
  model.metadata().set<std::uint32_t>(
      kMaskTokenKey, settings.owner("mask_token_id").integer("mask_token_id", 0, kMaxVocabulary));
  if (is_speculator) model.set_number("embedding_scale", 1);  // whatever the target does
  const auto import_number = [&](std::string_view from, std::string_view to) {
    if (settings.has(from)) model.set_number(to, settings.owner(from).number(from));
  };
  import_number("input_embedding_scale", "embedding_scale");
  import_number("output_multiplier", "logit_scale");
  import_number("final_logit_softcapping", "final_logit_softcapping");

  model.rename(is_glimmer ? "encoder.fc" : "fc", "fc");
  model.rename(is_glimmer ? "encoder.output_norm_enc" : "hidden_norm", "enc.output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    import_normed_attention(layer);
    layer.rename("post_attention_layernorm", "ffn_norm");
    import_feed_forward(layer);
  }
}

// llama.cpp keeps all of DFlash's successors under its name.
void refuse_dflash_successors(const Reader& model) {
  const auto refuse_if = [&](bool is_it, std::string_view what) {
    if (is_it) refuse_drafter_variant(model.source(), what);
  };
  refuse_if(model.has("markov_w1.weight") || model.flag("sample_from_anchor", false),
            "a DSpark drafter");
  refuse_if(model.has("selector_hidden.weight"), "a DFlash2 drafter");
  refuse_if(model.metadata().contains("lilicorr.hidden_size"), "a LiLiCorr drafter");
  refuse_if(model.has_key("attention.kv_lora_rank") || model.has_key("hyper_connection.count"),
            "a drafter with latent attention (MLA)");
}

Token read_mask_token(const Reader& model, const DrafterTarget& target) {
  const auto mask = model.metadata().get<std::uint32_t>(kMaskTokenKey);
  const int vocabulary = target.blueprint.vocabulary_size;
  if (mask >= static_cast<std::uint32_t>(vocabulary)) {
    target.refuse(fmt::format("its mask is token {}, and the model has {}", mask, vocabulary));
  }
  return static_cast<Token>(mask);
}

TrainedDrafter describe_dflash(const Reader& model, const DrafterTarget& target) {
  refuse_dflash_successors(model);
  const Dimensions size = read_dimensions(
      model, {"attention.causal", "embedding_scale", "logit_scale", "final_logit_softcapping"});
  DFlash dflash{.fusion = read_fusion(model, size, target, {}),
                .block_size = model.integer("block_size", 2, kMaxDFlashBlock),
                .mask_token = read_mask_token(model, target)};
  dflash.fusion.norm = model.rms_norm("enc.output_norm", size.width);
  TrainedDrafter drafter = read_drafter_ends(model, size, target);
  drafter.kind = std::move(dflash);
  Blueprint& network = drafter.network;
  // It calls the target's embedding module, and only Gemma's has the scale inside.
  const bool is_gemma = target.blueprint.architecture.starts_with("gemma");
  network.embedding_scale = model.positive_unless_zero(
      "embedding_scale", is_gemma ? target.blueprint.embedding_scale : 1);
  network.ropes = {read_rope(model, size.head_size, RopePairing::halves)};

  // llama.cpp's converter does not record that sliding layers among full ones were trained causal.
  bool has_full_layer = false;
  for (int i = 0; i < size.layers; ++i) has_full_layer |= read_window(model.layer(i)) == 0;
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_normed_attention(layer, size);
    attention.window = read_window(layer);
    attention.causal = model.flag("attention.causal", has_full_layer && attention.window > 0);
    network.add(i, Block{layer.rms_norm("attn_norm", size.width), std::move(attention)});
    network.add(
        i, Block{layer.rms_norm("ffn_norm", size.width), read_feed_forward(layer, size.width)});
  }
  return drafter;
}

}  // namespace

DrafterKind dflash_drafter() {
  return {"DFlash", formats::kDFlashArchitecture, import_dflash, describe_dflash,
          check_stated_target};
}

}  // namespace lockstep::model
