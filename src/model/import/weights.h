// Opens the weights of a Hugging Face folder as its `quantization_config` describes them.
#pragma once

#include <filesystem>

#include "formats/safetensors.h"
#include "model/import/config.h"

namespace lockstep::model {

/// FP8, MXFP4 and NVFP4 matrices come joined with their scales. Any other quantisation is an
/// unsupported error.
formats::Safetensors read_folder_weights(const std::filesystem::path& folder, const Config& config);

}  // namespace lockstep::model
