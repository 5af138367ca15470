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
};

std::span<const Architecture> architectures();

}  // namespace lockstep::model
