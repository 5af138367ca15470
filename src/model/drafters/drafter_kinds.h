// The table of trained drafters' kinds. Like a model family, a kind is one file with two halves:
// `import_folder` gives its published folder the keys and tensor names that llama.cpp's converter
// would, and `describe` turns a file that has them into a TrainedDrafter. The rule that tells a
// folder's kind is in formats/drafter_config.h, since the hub needs it too.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "formats/drafter_config.h"
#include "model/drafters/trained_drafter.h"
#include "model/import/importer.h"
#include "model/import/reader.h"

namespace lockstep::model {

/// The name of the model that a drafter was trained for. A fine-tune has another, so it is only
/// shown.
constexpr std::string_view kBaseModelKey = "general.base_model.0.name";

/// The model that a drafter is to serve.
struct DrafterTarget {
  const Blueprint& blueprint;
  std::string refusal;  // how the error for a mismatch starts; it names both models

  /// An invalid_argument error, "<refusal>: <difference>".
  [[noreturn]] void refuse(std::string_view difference) const;
  /// Refuses unless the two are equal. `what` is a noun, such as "width".
  void require(std::string_view what, std::size_t expected, std::size_t actual) const;
};

struct DrafterKind {
  std::string_view name;          // for messages
  std::string_view architecture;  // GGUF's general.architecture
  /// `whole` is all of config.json. The importer's own configuration is the text part, as always.
  void (*import_folder)(const Importer& model, const Config& whole);
  /// The caller then refuses the tensors and keys that it did not read.
  TrainedDrafter (*describe)(const Reader& model, const DrafterTarget& target);
  /// If there is one, it runs before `describe`, or in its place for a folder that has no weights
  /// yet. So it may read only the keys that `import_folder` writes before it asks for a tensor.
  void (*check_target)(const Reader& model, const DrafterTarget& target) = nullptr;
};

DrafterKind eagle3_drafter();
DrafterKind dflash_drafter();
DrafterKind gemma4_assistant_drafter();

/// Nothing if the folder holds no drafter. One of a kind that is not run is an unsupported error.
std::optional<ModelFile> import_drafter_folder(const std::filesystem::path& folder);

}  // namespace lockstep::model
