#include "model/drafters/drafter_parts.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/import/folder.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kTargetWidthKey = "target_hidden_size";
// llama.cpp has no keys for these two.
constexpr std::string_view kTargetDepthKey = "target_block_count";
constexpr std::string_view kTargetTypeKey = "target_model_type";

constexpr std::string_view kDraftersOwnSettings[] = {"auto_map", "logit_scale",
                                                     "final_logit_softcapping"};

void import_target_facts(const Importer& model, const Config& whole) {
  if (whole.has(kTargetWidthKey)) {
    model.set_count(kTargetWidthKey, whole.count(kTargetWidthKey, kMaxWidth));
  }
  if (const int depth = stated_target_depth(whole)) model.set_count(kTargetDepthKey, depth);
  const Config verifier = whole.child("speculators_config").child("verifier");
  const std::vector<std::string> classes = verifier["architectures"].map(&JsonReader::text);
  if (whole.has(kTargetTypeKey)) {
    model.set_text(kTargetTypeKey, whole.text(kTargetTypeKey));
  } else if (!classes.empty() && classes.front() != "LlamaForCausalLM") {
    // Early releases of speculators wrote Llama's class for every target.
    model.set_text(kTargetTypeKey, classes.front().substr(0, classes.front().find("For")));
  }
  const std::string name =
      whole["base_model_name_or_path"].text_or(verifier["name_or_path"].text_or());
  if (!name.empty()) model.metadata().set(kBaseModelKey, name);
}

// A folder stores how far each token's id is from its row, and a GGUF file stores the id.
void import_draft_tokens(const Importer& model) {
  const Tensor offsets = model.take("d2t");
  std::vector<float> tokens = formats::to_floats(offsets);
  for (std::size_t row = 0; row < tokens.size(); ++row) tokens[row] += static_cast<float>(row);
  const Shape shape = {tokens.size()};
  model.put("d2t", formats::make_tensor({}, shape, std::move(tokens)));
}

/// Qwen3Moe, from a class, and qwen3_moe, a model type, are the same.
std::string plain_type_name(std::string_view name) {
  std::string plain = ascii_lower(name);
  std::erase(plain, '_');
  return plain;
}

// A type that no family knows may be another name for any of them, so it passes.
void check_target_type(const Reader& model, const DrafterTarget& target) {
  const std::string stated = plain_type_name(model.text(kTargetTypeKey, ""));
  for (const Architecture& family : architectures()) {
    if (plain_type_name(family.model_type) != stated || family.name_for != nullptr ||
        family.name == target.blueprint.architecture) {
      continue;
    }
    target.refuse(fmt::format("it needs a model whose architecture is {}, not {}", family.name,
                              target.blueprint.architecture));
  }
}

// llama.cpp's converter drops the rows that pad Gemma 3's embedding, and a drafter keeps them.
// Between other models, even so small a difference marks another model.
void require_target_vocabulary(std::size_t expected, const DrafterTarget& target) {
  constexpr std::size_t kGemma3Padding = 64;
  const auto actual = static_cast<std::size_t>(target.blueprint.vocabulary_size);
  const bool lost_padding = target.blueprint.architecture == "gemma3" && actual < expected &&
                            expected - actual <= kGemma3Padding;
  if (!lost_padding) target.require("vocabulary size", expected, actual);
}

/// A matrix with a row for each of the target's tokens, without any that only pad it.
Tensor without_padding(const Tensor& matrix, const DrafterTarget& target) {
  const auto tokens = static_cast<std::size_t>(target.blueprint.vocabulary_size);
  return matrix && matrix.shape.front() > tokens ? formats::slice_rows(matrix, 0, tokens) : matrix;
}

Linear read_whole_head(const Reader& model, int width, const DrafterTarget& target) {
  const std::size_t rows = model.rows("output.weight");
  if (rows < static_cast<std::size_t>(target.blueprint.vocabulary_size)) model.require("d2t");
  require_target_vocabulary(rows, target);
  Linear head = model.linear("output", static_cast<int>(rows), width);
  head.weight = without_padding(head.weight, target);
  head.bias = without_padding(head.bias, target);
  return head;
}

void check_target_vocabulary(const Reader& model, const DrafterTarget& target) {
  const auto actual = static_cast<std::size_t>(target.blueprint.vocabulary_size);
  if (model.has_key("vocab_size")) {
    require_target_vocabulary(model.count("vocab_size", kMaxVocabulary), target);
  } else if (const auto* tokens = model.metadata().value("tokenizer.ggml.tokens")) {
    // A tokenizer may lack the unused rows that pad its model's embedding.
    const bool is_padded = tokens->count < actual && actual - tokens->count < actual / 100;
    if (!is_padded) require_target_vocabulary(tokens->count, target);
  }
}

std::vector<int> read_taps(const Reader& model) {
  const auto count =
      model.metadata().value(fmt::format("{}.{}", model.architecture(), kTapsKey))->count;
  if (count == 0 || count > kMaxTappedLayers) {
    model.reject(kTapsKey, fmt::format("a list of {}", count),
                 fmt::format("1 to {} layers", kMaxTappedLayers));
  }
  std::vector<int> taps(count);
  for (int i = 0; i < std::ssize(taps); ++i) {
    taps[i] = model.layer(i).integer(kTapsKey, 0, kMaxLayers);
  }
  return taps;
}

void check_taps(const std::vector<int>& taps, const DrafterTarget& target) {
  const int depth = target.blueprint.layers();
  for (const int layer : taps) {
    if (layer >= 0 && layer <= depth) continue;
    target.refuse(
        fmt::format("it reads the input of layer {}, and the model has {} layers", layer, depth));
  }
}

std::vector<Token> read_draft_tokens(const Reader& model, const DrafterTarget& target) {
  const int vocabulary = target.blueprint.vocabulary_size;
  const std::size_t rows = model.rows("output.weight");
  if (rows == 0 || rows > static_cast<std::size_t>(vocabulary)) {
    target.refuse(fmt::format("it scores {} tokens, and the model has {}", rows, vocabulary));
  }
  std::vector<Token> tokens;
  std::vector<bool> is_listed(vocabulary);
  for (const float id : formats::to_floats(model.tensor("d2t", {rows}))) {
    if (id >= static_cast<float>(vocabulary)) {
      target.refuse(fmt::format("it drafts token {}, and the model has {}", id, vocabulary));
    }
    if (id < 0 || id != std::floor(id) || is_listed[static_cast<std::size_t>(id)]) {
      fail(ErrorKind::invalid_file, "{}: d2t gives the token {}; expected distinct ids from 0 up",
           model.source(), id);
    }
    is_listed[static_cast<std::size_t>(id)] = true;
    tokens.push_back(static_cast<Token>(id));
  }
  if (std::ssize(tokens) == vocabulary && std::ranges::is_sorted(tokens)) tokens.clear();
  return tokens;
}

}  // namespace

void refuse_drafter_variant(std::string_view source, std::string_view what) {
  fail(ErrorKind::unsupported,
       "{} is {}, which is not supported; expected EAGLE-3, DFlash or a Gemma 4 assistant", source,
       what);
}

// Where either of the first two is given, num_target_layers at the top counts the layers that are
// read.
int stated_target_depth(const Config& whole) {
  const std::pair<Config, std::string_view> places[] = {
      {whole, "target_num_hidden_layers"},
      {whole.child("dflash_config"), "num_target_layers"},
      {whole, "num_target_layers"}};
  for (const auto& [owner, key] : places) {
    if (owner.has(key)) return owner.count(key, kMaxLayers);
  }
  return 0;
}

int rotated_dimensions(const Config& config, const Dimensions& size) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Config settings = rope_settings(config);
  const Config& owner = settings.has(kKey) ? settings : config;
  const double dimensions = owner.number(kKey, 1) * size.head_size;
  if (dimensions < 2 || dimensions > size.head_size || static_cast<int>(dimensions) % 2 != 0) {
    owner.reject(kKey, "a share of the head that is an even number of dimensions");
  }
  return static_cast<int>(dimensions);
}

Dimensions import_drafter_ends(const Importer& model, const Config& whole) {
  Config& config = model.config();
  if (config.has("kv_lora_rank")) {
    refuse_drafter_variant(model.metadata().source(), "a drafter with latent attention (MLA)");
  }
  refuse_foreign_settings(config, kDraftersOwnSettings);
  config.set_defaults(R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6})");
  config.allow_only("hidden_act", {"silu", "swish"});
  for (const char* key : {"rope_is_neox_style", "is_neox_style"}) config.allow_only(key, {"true"});
  config.child("rope_parameters").allow_only("sliding_attention", {});
  const Dimensions size = import_dimensions(model);
  import_rope(model, rotated_dimensions(config, size));
  if (config.has("vocab_size")) {
    model.set_count("vocab_size", config.count("vocab_size", kMaxVocabulary));
  }
  for (const char* key : {"logit_scale", "final_logit_softcapping"}) {
    if (config.has(key)) model.set_number(key, config.number(key));
  }
  import_target_facts(model, whole);

  if (model.has("embed_tokens.weight")) model.rename("embed_tokens", "token_embd");
  model.rename("norm", "output_norm");
  if (model.has("lm_head.weight")) model.rename("lm_head", "output");
  if (model.has("d2t")) import_draft_tokens(model);
  // Only training needs the inverse of d2t, and copies of the target's norm and head.
  for (const char* part : {"t2d", "verifier_norm.", "verifier_lm_head."}) model.ignore(part);
  return size;
}

void import_drafter_windows(const Importer& model, const std::vector<bool>& sliding,
                            const Config& owner, std::string_view window_key) {
  if (std::find(sliding.begin(), sliding.end(), true) == sliding.end()) return;
  model.set_count("attention.sliding_window", owner.count(window_key, kMaxContext));
  model.set_flags("attention.sliding_window_pattern", sliding);
}

void check_stated_target(const Reader& model, const DrafterTarget& target) {
  const Blueprint& served = target.blueprint;
  if (served.is_encoder()) target.refuse("that model is an encoder, which generates nothing");
  const int own_width = model.count("embedding_length", kMaxWidth);
  target.require("width", model.count(kTargetWidthKey, kMaxWidth, own_width), served.width);
  check_target_vocabulary(model, target);
  target.require("number of layers", model.count(kTargetDepthKey, kMaxLayers, served.layers()),
                 served.layers());
  check_target_type(model, target);
  if (model.has_key(kTapsKey)) check_taps(read_taps(model), target);
}

Fusion read_fusion(const Reader& model, const Dimensions& size, const DrafterTarget& target,
                   std::vector<int> usual_taps) {
  Fusion fusion{.layers = model.has_key(kTapsKey) ? read_taps(model) : std::move(usual_taps)};
  if (fusion.layers.empty()) model.reject(kTapsKey, "missing", "the target's layers to read");
  check_taps(fusion.layers, target);
  const int inputs = static_cast<int>(fusion.layers.size()) * target.blueprint.width;
  fusion.linear = model.linear("fc", size.width, inputs);
  return fusion;
}

TrainedDrafter read_drafter_ends(const Reader& model, const Dimensions& size,
                                 const DrafterTarget& target) {
  const Blueprint& served = target.blueprint;
  TrainedDrafter drafter;
  Blueprint& network = drafter.network;
  network.architecture = model.architecture();
  network.width = size.width;
  network.vocabulary_size = served.vocabulary_size;
  network.context_length = model.count("context_length", kMaxContext);
  network.final_norm = model.rms_norm("output_norm", size.width);
  network.logit_scale = model.positive_unless_zero("logit_scale", 1);
  network.logit_soft_cap = model.positive_unless_zero("final_logit_softcapping", 0);

  // What it would take from the target must fit its own width.
  if (size.width != served.width) {
    for (const char* name : {"token_embd.weight", "output.weight"}) model.require(name);
  }
  network.token_embedding = served.token_embedding;
  if (model.has("token_embd.weight")) {
    const std::size_t rows = model.rows("token_embd.weight");
    require_target_vocabulary(rows, target);
    network.token_embedding =
        without_padding(model.tensor("token_embd.weight", shape_of(rows, size.width)), target);
  }
  if (model.has("d2t")) drafter.tokens = read_draft_tokens(model, target);
  if (!drafter.tokens.empty()) {
    network.head = model.linear("output", static_cast<int>(drafter.tokens.size()), size.width);
  } else if (model.has("output.weight")) {
    network.head = read_whole_head(model, size.width, target);
  }
  return drafter;
}

}  // namespace lockstep::model
