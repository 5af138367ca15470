// The pooling and the scoring head of an embedder or a reranker.

#include <algorithm>

#include "base/error.h"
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

std::optional<ScoringHead> read_scoring_head(const Reader& model, int width) {
  // Alone, this is BERT's pooler, which scores nothing.
  const Linear dense = model.has("cls.weight") ? model.linear("cls", width, width) : Linear{};
  if (!model.has("cls.output.weight")) return std::nullopt;
  if (const std::string name = model.text("classifier.activation", "tanh"); name != "tanh") {
    model.reject("classifier.activation", name, "tanh", ErrorKind::unsupported);
  }
  model.allow_only("classifier.pooling_type", static_cast<float>(Pooling::cls));
  const int labels = checked_label_count(model.rows("cls.output.weight"), "cls.output.weight");
  return ScoringHead{.dense = {dense, Dense::Activation::tanh}, .output = model.linear("cls.output", labels, width)};
}

}  // namespace lockstep::model
