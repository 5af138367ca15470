// The pooling, the Dense modules and the scoring head of an embedder or a reranker.

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

int checked_label_count(std::size_t labels, std::string_view tensor) {
  if (labels == 0 || labels > kMaxWidth) {
    fail(ErrorKind::invalid_file, "the tensor {} has {} rows; expected 1 to {}", tensor, labels,
         kMaxWidth);
  }
  return static_cast<int>(labels);
}

// llama.cpp numbers Dense modules as EmbeddingGemma's folder does, where they follow the
// Transformer and Pooling modules.
std::string dense_module_name(std::size_t index) { return fmt::format("dense_{}", index + 2); }

constexpr std::pair<std::string_view, Dense::Activation> kDenseActivations[] = {
    {"identity", Dense::Activation::none},
    {"tanh", Dense::Activation::tanh},
    {"gelu", Dense::Activation::gelu},
    {"silu", Dense::Activation::silu}};

Dense::Activation read_dense_activation(const Reader& model, std::string_view key,
                                        std::string_view fallback) {
  const std::string name = model.text(key, fallback);
  for (const auto& [known, activation] : kDenseActivations) {
    if (name == known) return activation;
  }
  model.reject(key, name, "identity, tanh, gelu or silu", ErrorKind::unsupported);
}

}  // namespace

bool is_sequence_classifier(const Config& config) {
  const auto classifies = [](const std::string& name) {
    return name.ends_with("ForSequenceClassification");
  };
  return config.has("architectures") &&
         std::ranges::any_of(config.texts("architectures"), classifies);
}

void import_scores(const Importer& model, std::string_view name, Bias bias) {
  Tensor weight = model.take(fmt::format("{}.weight", name));
  const Config names = model.config().child("id2label");
  std::vector<std::string> labels(checked_label_count(weight.rows(), weight.name));
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const std::string id = std::to_string(i);
    labels[i] = names.has(id) ? names.text(id) : "LABEL_" + id;
  }
  model.set_texts(kLabelsKey, labels);
  model.set_count(kPoolingKey, static_cast<int>(Pooling::rank));
  model.put("cls.output.weight", std::move(weight));
  if (bias == Bias::present) model.put("cls.output.bias", model.take(fmt::format("{}.bias", name)));
}

std::optional<Pooling> read_pooling(const Reader& model) {
  constexpr int unspecified = -1;
  if (!model.has_key(kPoolingKey)) return std::nullopt;
  const int value = model.integer(kPoolingKey, unspecified, static_cast<int>(Pooling::max));
  return value == unspecified ? std::nullopt : std::optional(static_cast<Pooling>(value));
}

void import_dense_module(const Importer& model, const std::filesystem::path& folder,
                         std::size_t index) {
  Config config(folder / "config.json");
  config.set_defaults(R"({"activation_function": "torch.nn.modules.activation.Tanh"})");
  config.allow_keys({"in_features", "out_features", "bias", "activation_function", "use_residual",
                     "module_input_name", "module_output_name"});
  config.allow_only("use_residual", {"false"});
  config.allow_only("module_input_name", {"sentence_embedding"});
  config.allow_only("module_output_name", {"sentence_embedding"});
  config.allow_only("activation_function",
                    {"torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh",
                     "torch.nn.modules.activation.GELU", "torch.nn.modules.activation.SiLU"});
  const std::string name = dense_module_name(index);
  const std::string function = config.text("activation_function");
  const std::string activation = ascii_lower(function.substr(function.rfind('.') + 1));
  if (activation != "identity") model.set_text(name + "_activation", activation);
  model.set_count(name + "_feat_in", config.count("in_features", kMaxWidth));
  model.set_count(name + "_feat_out", config.count("out_features", kMaxWidth));
  model.add_sources(folder, name + ".");
  model.rename(name + ".linear", name, bias_if(config.flag("bias", true)));
}

std::vector<Dense> read_dense_modules(const Reader& model, int width) {
  std::vector<Dense> modules;
  while (model.has_key(dense_module_name(modules.size()) + "_feat_out")) {
    const std::string name = dense_module_name(modules.size());
    if (const int inputs = model.count(name + "_feat_in", kMaxWidth, width); inputs != width) {
      model.reject(name + "_feat_in", fmt::to_string(inputs),
                   fmt::format("{}, the width of what comes before", width));
    }
    const int outputs = model.count(name + "_feat_out", kMaxWidth);
    modules.push_back({model.linear(name, outputs, width),
                       read_dense_activation(model, name + "_activation", "identity")});
    width = outputs;
  }
  return modules;
}

std::optional<ScoringHead> read_scoring_head(const Reader& model, int width,
                                             std::string_view usual_activation,
                                             Pooling usual_pooling) {
  // Alone, this is BERT's pooler, which scores nothing.
  const Linear dense = model.has("cls.weight") ? model.linear("cls", width, width) : Linear{};
  if (!model.has("cls.output.weight")) return std::nullopt;
  constexpr std::string_view key = "classifier.pooling_type";
  const bool reads_mean =
      model.number(key, static_cast<float>(usual_pooling)) == static_cast<float>(Pooling::mean);
  if (!reads_mean) model.allow_only(key, static_cast<float>(Pooling::cls));
  const int labels = checked_label_count(model.rows("cls.output.weight"), "cls.output.weight");
  return ScoringHead{.dense = Dense{dense, read_dense_activation(model, "classifier.activation",
                                                                 usual_activation)},
                     .output = model.linear("cls.output", labels, width),
                     .reads_mean = reads_mean};
}

}  // namespace lockstep::model
