// Qwen3, dense or with experts: it norms each head's query and key.

#include "model/arch/architectures.h"
#include "model/import/scoring.h"
#include "model/parts/decoder.h"
#include "model/parts/experts.h"
#include "model/parts/rope.h"

namespace lockstep::model {
namespace {

Dimensions import_qwen3_family(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6})");
  config.allow_only("hidden_act", {"silu", "swish"});
  const Dimensions size = import_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  if (is_sequence_classifier(config)) import_scores(model, "score", Bias::absent);
  import_embedding(model);
  model.rename("norm", "output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    import_normed_attention(layer);
    layer.rename("post_attention_layernorm", "ffn_norm");
    import_feed_forward_or_experts(layer, size.width);
  }
  return size;
}

}  // namespace

void import_qwen3(const Importer& model) {
  model.config().set_defaults(R"({"head_dim": 128})");
  import_qwen_windows(model, import_qwen3_family(model).layers);
}

void import_qwen3_moe(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"num_key_value_heads": 4, "sliding_window": 4096})");
  const int layers = import_qwen3_family(model).layers;
  const bool sliding = config.flag("use_sliding_window") && config.has("sliding_window");
  import_windows(model, std::vector<bool>(layers, sliding));
  if (!config.flag("norm_topk_prob")) model.set_flag("expert_weights_norm", false);
}

Blueprint describe_qwen3(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_normed_attention(layer, size);
    attention.window = read_window(layer);
    // Without the type's name, GCC 12 destroys the mixer twice if the next call throws.
    blueprint.layers.push_back(
        {.mixer = Block{layer.rms_norm("attn_norm", size.width), std::move(attention)},
         .feed_forward = read_feed_forward_or_experts(layer, size.width, "ffn_norm")});
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  blueprint.scoring_head = read_scoring_head(model, size.width);
  if (blueprint.scoring_head) blueprint.scoring_head->probabilities = true;
  return blueprint;
}

}  // namespace lockstep::model
