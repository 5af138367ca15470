// From a trained drafter's file to its description. open_model_file() opens its folder or its GGUF
// file as it opens a model's.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "model/drafters/trained_drafter.h"
#include "model/model_file.h"

namespace lockstep::model {

/// "EAGLE-3", "DFlash" or "Gemma 4 assistant", or nothing for any other file.
std::string_view drafter_kind(const formats::Metadata& metadata);

/// Checks every hyperparameter and shape, and reads no large tensor. If it was made for another
/// target, the invalid_argument error names both models and what differs.
std::shared_ptr<const TrainedDrafter> describe_drafter(const ModelFile& file,
                                                       const Blueprint& target,
                                                       std::string_view target_name);

/// Makes those of the comparisons that a folder's config.json allows, so that a mismatch is refused
/// before the weights are downloaded. It passes over a folder that holds no trained drafter.
void check_drafter_settings(const std::filesystem::path& folder, const Blueprint& target,
                            std::string_view target_name);

}  // namespace lockstep::model
