// The table of projector families. A family is one file, families/NAME.cpp, whose function
// NAME_projectors() returns its rows, as in arch/architectures.h.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "model/import/importer.h"
#include "model/import/reader.h"
#include "model/towers/projector_file.h"

namespace lockstep::model {

/// One sense of one model type. The keys of its Importer and Reader lie under `clip.vision.` or
/// `clip.audio.`, and the Importer's configuration is the whole of config.json.
struct ProjectorFamily {
  std::string_view model_type;  // in config.json
  std::string_view name;        // llama.cpp's projector type
  media::Kind kind;
  /// How the names of its tensors in a folder start, without wrappers. A folder with none of them
  /// lacks this sense, and one of them that `import_folder` leaves is refused.
  std::vector<std::string_view> prefixes;
  void (*import_folder)(const Importer& projector, const std::filesystem::path& folder);
  Sense (*describe)(const Reader& projector, const PictureBounds& bounds);
};

}  // namespace lockstep::model
