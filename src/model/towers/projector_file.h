// From a path to a projector's blueprint, as model_file.h goes to a model's.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "model/model_file.h"
#include "model/towers/tower.h"

namespace lockstep::model {

/// The caller's bounds on a picture's rows, for a family that takes any size. 0 is its own.
struct PictureBounds {
  int min_tokens = 0;
  int max_tokens = 0;
};

/// Gives the towers in a Hugging Face folder the keys and tensors of llama.cpp's mmproj file, or
/// nothing if it has none that Lockstep knows. `quant` is the language model's. Under any quantised
/// mix the matrices become Q8_0, since a tower is small and more sensitive to rounding.
std::optional<ModelFile> import_projector(const std::filesystem::path& folder,
                                          std::string_view quant);

/// Whether a file's keys say that it is a projector with this sense.
bool has_sense(const formats::Metadata& metadata, media::Kind kind);

/// Checks every setting and shape, as describe() does for a model.
ProjectorBlueprint describe_projector(const ModelFile& file, const PictureBounds& bounds = {});

}  // namespace lockstep::model
