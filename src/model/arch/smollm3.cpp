// SmolLM3. It is Llama, except that some layers have no RoPE: every fourth, unless it says
// otherwise.

#include <algorithm>
#include <string_view>
#include <vector>

#include "model/arch/architectures.h"
#include "model/arch/llama.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr int kNoRopePeriod = 4;
constexpr std::string_view kRopePatternKey = "attention.rope_pattern";  // which layers have RoPE

std::vector<bool> layers_with_rope(const Config& config, int layers) {
  if (!config.has("no_rope_layers")) {
    constexpr std::string_view kKey = "no_rope_layer_interval";
    return all_but_every(config.has(kKey) ? config.count(kKey, kMaxLayers) : kNoRopePeriod, layers);
  }
  // Despite its name, the list has a 1 for each layer that does have RoPE.
  const std::vector<int> marks = config.integers("no_rope_layers");
  if (std::ssize(marks) != layers) config.reject("no_rope_layers", "a 0 or 1 for each layer");
  return {marks.begin(), marks.end()};
}

void import_smollm3(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
                          "rope_theta": 2e6, "tie_word_embeddings": true})");
  config.allow_only("use_sliding_window", {"false"});
  const int layers = import_llama_layers(model, import_llama_network).layers;
  if (config.has("layer_types") &&
      std::ranges::count(layers_of_type(config, layers, "sliding_attention"), true) > 0) {
    config.reject("layer_types", "full_attention alone", ErrorKind::unsupported);
  }
  model.set_flags(kRopePatternKey, layers_with_rope(config, layers));
}

Blueprint describe_smollm3(const Reader& model) {
  Blueprint blueprint = describe_llama(model);
  for (Block& block : blueprint.blocks) {
    auto* attention = std::get_if<Attention>(&block.body);
    const bool by_default = (block.layer + 1) % kNoRopePeriod != 0;
    if (attention != nullptr && !model.layer(block.layer).flag(kRopePatternKey, by_default)) {
      attention->rope = -1;
    }
  }
  return blueprint;
}

constexpr std::string_view kSmolLm3Settings[] = {"no_rope_layers", "no_rope_layer_interval"};

}  // namespace

std::vector<Architecture> smollm3_family() {
  return reordered_by(
      reorder_llama, {
                         {"smollm3", "smollm3", import_smollm3, describe_smollm3, kSmolLm3Settings},
                     });
}

}  // namespace lockstep::model
