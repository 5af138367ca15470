// Gemma 4's assistant: a few narrow layers of Gemma 4 with queries alone. Each reads the keys and
// values of the target's last layer of its kind, sliding or full, that has any. Its own embedding
// serves only as its head.
//
// The small models' assistants sort the vocabulary into equal clusters, and score the clusters'
// centroids first. llama.cpp has names for those two tensors, but its converter leaves them out.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "formats/transform.h"
#include "model/arch/gemma4.h"
#include "model/drafters/drafter_kinds.h"
#include "model/import/folder.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kAssistantTargetWidthKey = "embedding_length_out";
constexpr std::string_view kActiveCentroidsKey = "centroid_top_k";  // llama.cpp has none
constexpr std::string_view kCentroidsName = "masked_embd_centroids";
constexpr std::string_view kTokenOrderingName = "masked_embd_ordering";
constexpr int kUsualActiveCentroids = 32;

void import_centroids(const Importer& model, const Config& whole, int width) {
  const int count = whole.count("num_centroids", kMaxVocabulary);
  model.set_count(kActiveCentroidsKey, whole.count("centroid_intermediate_top_k", count));
  model.put(fmt::format("{}.weight", kCentroidsName),
            model.take("masked_embedding.centroids.weight", shape_of(count, width)));
  model.put(kTokenOrderingName, model.take("masked_embedding.token_ordering"));
}

void import_gemma4_assistant(const Importer& model, const Config& given) {
  Config whole = given;
  whole.set_defaults(fmt::format(
      R"({{"backbone_hidden_size": {}, "num_centroids": 2048, "centroid_intermediate_top_k": {}}})",
      whole.text("model_type") == "gemma4_assistant" ? 1536 : 3840, kUsualActiveCentroids));
  Config& config = model.config();
  refuse_foreign_settings(config, kGemma4Settings);
  config.set_defaults(R"({"hidden_size_per_layer_input": 0})");
  config.allow_only("hidden_size_per_layer_input", {"0"});
  config.allow_only("enable_moe_block", {"false"});
  model.set_count(kAssistantTargetWidthKey, whole.count("backbone_hidden_size", kMaxWidth));
  const Dimensions size = import_gemma4_text(model, Gemma4Keys::of_target);
  if (!config.is_absent_or("num_kv_shared_layers", "0")) {
    config.allow_only("num_kv_shared_layers", {fmt::to_string(size.layers)});
  }
  model.set_count(kHeadCountKey, size.layers);
  model.rename("pre_projection", "nextn.pre_projection");
  model.rename("post_projection", "nextn.post_projection");
  if (whole.flag("use_ordered_embeddings")) {
    import_centroids(model, whole, size.width);
  } else {
    model.ignore("masked_embedding.");
  }
}

/// Points `attention` at the target's last block of its kind that has keys and values.
void share_keys_of_target(const DrafterTarget& target, Attention& attention) {
  const std::string_view kind = attention.window > 0 ? "sliding" : "full";
  const std::vector<Block>& blocks = target.blueprint.blocks;
  for (int i = static_cast<int>(blocks.size()) - 1; i >= 0; --i) {
    const auto* source = std::get_if<Attention>(&blocks[i].body);
    if (source == nullptr || source->kv_source >= 0) continue;
    if ((source->window > 0) != (attention.window > 0)) continue;
    target.require("sliding window", attention.window, source->window);
    target.require(fmt::format("head size in {} attention", kind), attention.head_size,
                   source->head_size);
    target.require(fmt::format("number of key heads in {} attention", kind), attention.kv_heads,
                   source->kv_heads);
    if (attention.window == 1) {
      target.refuse("it reads the tokens before the last, and a sliding window of 1 holds none");
    }
    attention.kv_source = i;
    attention.rope = source->rope;
    attention.joins_pictures = false;
    return;
  }
  target.refuse(fmt::format("it needs a model with a layer of {} attention", kind));
}

/// The tokens, cluster by cluster.
std::vector<Token> read_token_ordering(const Reader& model, int vocabulary_size) {
  std::vector<Token> tokens;
  std::vector<bool> is_listed(vocabulary_size);
  for (const float id :
       formats::to_floats(model.tensor(kTokenOrderingName, shape_of(vocabulary_size)))) {
    const bool is_id = id >= 0 && id < static_cast<float>(vocabulary_size) && id == std::floor(id);
    if (!is_id || is_listed[static_cast<std::size_t>(id)]) {
      fail(ErrorKind::invalid_file, "{}: entry {} of {} is {}; expected each id below {} once",
           model.source(), tokens.size(), kTokenOrderingName, id, vocabulary_size);
    }
    tokens.push_back(static_cast<Token>(id));
    is_listed[tokens.back()] = true;
  }
  return tokens;
}

/// Also sorts the head's rows by cluster.
void read_centroids(const Reader& model, Assistant& assistant, TrainedDrafter& drafter) {
  Blueprint& network = drafter.network;
  const std::size_t count = model.rows(fmt::format("{}.weight", kCentroidsName));
  if (count == 0 || network.vocabulary_size % count != 0) {
    fail(ErrorKind::invalid_file, "{} has {} centroids; expected a divisor of its {} tokens",
         model.source(), count, network.vocabulary_size);
  }
  const int runs = static_cast<int>(count);
  assistant.centroids = model.unbiased(kCentroidsName, runs, network.width);
  assistant.active_centroids =
      model.count(kActiveCentroidsKey, runs, std::min(runs, kUsualActiveCentroids));
  drafter.tokens = read_token_ordering(model, network.vocabulary_size);
  const std::vector<std::size_t> order(drafter.tokens.begin(), drafter.tokens.end());
  network.head.weight = formats::permute_rows(network.head.weight, order);
}

void check_assistants_target(const Reader& model, const DrafterTarget& target) {
  const Blueprint& served = target.blueprint;
  if (served.architecture != "gemma4") {
    target.refuse(
        fmt::format("it needs a model whose architecture is gemma4, not {}", served.architecture));
  }
  target.require("width", model.count(kAssistantTargetWidthKey, kMaxWidth), served.width);
}

TrainedDrafter describe_gemma4_assistant(const Reader& model, const DrafterTarget& target) {
  const Blueprint& served = target.blueprint;
  model.allow_only("embedding_length_per_layer_input", 0);
  TrainedDrafter drafter{.kind = Assistant(),
                         .network = describe_gemma4_text(model, Gemma4Keys::of_target)};
  Blueprint& network = drafter.network;
  model.allow_only(kHeadCountKey, static_cast<float>(network.layers()));
  target.require("vocabulary size", network.vocabulary_size, served.vocabulary_size);
  for (Block& block : network.blocks) {
    if (auto* attention = std::get_if<Attention>(&block.body)) {
      share_keys_of_target(target, *attention);
    }
  }
  network.token_embedding = served.token_embedding;
  network.embedding_scale = served.embedding_scale;
  // Queries must turn as the keys that they meet did, whatever RoPE options the target was given.
  network.ropes = served.ropes;
  network.logit_soft_cap = 0;  // Neither transformers nor llama.cpp caps an assistant's logits.

  Assistant assistant{
      .merge = model.unbiased("nextn.pre_projection", network.width, 2 * served.width),
      .widen = model.unbiased("nextn.post_projection", served.width, network.width)};
  if (model.has(kTokenOrderingName)) read_centroids(model, assistant, drafter);
  drafter.kind = std::move(assistant);
  return drafter;
}

}  // namespace

DrafterKind gemma4_assistant_drafter() {
  return {"Gemma 4 assistant", formats::kGemma4AssistantArchitecture, import_gemma4_assistant,
          describe_gemma4_assistant, check_assistants_target};
}

}  // namespace lockstep::model
