// Refuses what a Hugging Face folder holds beside its plain model, if that would change the result:
// an adapter, rotated weights, code of its own, or a setting from another family of models.
#pragma once

#include <filesystem>

#include "model/import/config.h"

namespace lockstep::model {

/// For files that change the meaning of the weights.
void refuse_weight_changes(const std::filesystem::path& folder);

/// For config.json. Most of its keys are notes on training and tools, so unlisted ones pass.
void refuse_foreign_settings(const Config& config);

}  // namespace lockstep::model
