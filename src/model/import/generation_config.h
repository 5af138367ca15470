// The sampler settings that a folder's generation_config.json recommends.
#pragma once

#include <filesystem>

#include "formats/metadata.h"

namespace lockstep::model {

/// Writes them as `general.sampling.*` keys, if the folder has that file. They are only defaults
/// for a request, so one that Lockstep does not apply gets a warning, and the model still loads.
void import_generation_config(const std::filesystem::path& folder, formats::Metadata& metadata);

}  // namespace lockstep::model
