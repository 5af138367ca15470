// The table of model families. A family is one file, NAME.cpp, whose function NAME_family() returns
// its rows of the table. The build lists these functions, so a new family changes no other file.
//
// A row has two functions. `import_folder` gives a Hugging Face folder GGUF's keys and tensor
// names, and `describe` turns a file that has them into a Blueprint.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "model/import/importer.h"
#include "model/import/reader.h"
#include "model/parts/parts.h"

namespace lockstep::model {

using FindReordering = Reordering (*)(const Reader& layer, std::string_view matrix);

struct Architecture {
  std::string_view model_type;  // in config.json
  std::string_view name;        // GGUF's general.architecture
  void (*import_folder)(const Importer& model);
  Blueprint (*describe)(const Reader& model);
  /// The keys of config.json that this family checks itself, and that others refuse.
  std::span<const std::string_view> own_settings = {};
  /// Replaces `name` for a folder, if that depends on its configuration.
  std::string_view (*name_for)(const Config& config) = nullptr;
  /// See complete_reranker() in model_file.h. Most families need none.
  void (*complete_reranker)(ModelFile&, Blueprint&, const RerankerContext&) = nullptr;
  /// Its weights are published as 4-bit floats, which a quantised mix then leaves as they are.
  bool keeps_fp4 = false;
  /// For a family that reorders any matrix, since a PEFT adapter must be reordered in the same way.
  FindReordering reordering = nullptr;
};

std::span<const Architecture> architectures();
/// The first row for a file's architecture. If there is none, that is an unsupported error.
const Architecture& find_architecture(const Reader& model);

/// A family's rows, each with this `reordering`.
inline std::vector<Architecture> reordered_by(FindReordering reordering,
                                              std::vector<Architecture> rows) {
  for (Architecture& row : rows) row.reordering = reordering;
  return rows;
}

}  // namespace lockstep::model
