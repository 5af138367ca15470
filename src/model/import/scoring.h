#pragma once

#include <optional>
#include <string_view>

#include "model/import/importer.h"
#include "model/import/reader.h"

/// What follows the last layer of an embedder or a reranker: its pooling and its scoring head.
namespace lockstep::model {

constexpr std::string_view kPoolingKey = "pooling_type";
constexpr std::string_view kLabelsKey = "classifier.output_labels";

bool is_sequence_classifier(const Config& config);

/// The projection to the labels, their names, and rank pooling.
void import_scores(const Importer& model, std::string_view name, Bias bias);

std::optional<Pooling> read_pooling(const Reader& model);
std::optional<ScoringHead> read_scoring_head(const Reader& model, int width);

}  // namespace lockstep::model
