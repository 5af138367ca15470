// The text part of Ministral 3 and Mistral Small 3. It is Llama, except that the queries of
// Ministral grow with the position, in steps of the context that it was first trained on.

#include <fmt/format.h>

#include <cmath>
#include <string_view>
#include <variant>
#include <vector>

#include "model/arch/architectures.h"
#include "model/arch/llama.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

void import_mistral3_text(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5})");
  const Config settings = rope_settings(config);
  if (settings.has("llama_4_scaling_beta")) {
    model.set_number(kScaleGrowthKey, settings.number("llama_4_scaling_beta"));
    model.set_count(kOriginalContextKey,
                    settings.count("original_max_position_embeddings", kMaxContext));
  }
  // With this strength YaRN's magnitude is 1, whatever factor the options may give it later.
  if (settings.number("mscale_all_dim", 0) == 1) model.set_number(kYarnStrengthKey, 1);
  const int layers = import_llama_layers(model, import_llama_network).layers;
  import_windows(model, std::vector<bool>(layers, config.has("sliding_window")));
}

void import_ministral3(const Importer& model) {
  model.config().set_defaults(R"({"max_position_embeddings": 262144, "rope_parameters": {
    "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
    "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})");
  import_mistral3_text(model);
}

void import_mistral3(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 131072, "tie_word_embeddings": true})");
  config.allow_only("kv_lora_rank", {});  // Mistral Small 4 has the same wrapper
  import_mistral3_text(model);
  model.ignore("vision_tower.");
  model.ignore("multi_modal_projector.");
}

float finite_number(const Reader& model, std::string_view key) {
  const float value = model.number(key, 0);
  if (!std::isfinite(value)) model.reject(key, fmt::to_string(value), "a finite number");
  return value;
}

Blueprint describe_mistral3(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::adjacent,
                               YarnStrengths{.below = model.number(kYarnStrengthKey, 0)})};
  add_plain_layers(model, size, blueprint);
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  const float growth = finite_number(model, kScaleGrowthKey);
  for (Block& block : blueprint.blocks) {
    auto* attention = std::get_if<Attention>(&block.body);
    if (attention == nullptr || growth == 0) continue;
    attention->scale_growth = growth;
    attention->scale_period = read_original_context(model);
  }
  return blueprint;
}

}  // namespace

std::vector<Architecture> mistral3_family() {
  return reordered_by(reorder_llama,
                      {
                          {"mistral3", "mistral3", import_mistral3, describe_mistral3},
                          {"ministral3", "mistral3", import_ministral3, describe_mistral3},
                      });
}

}  // namespace lockstep::model
