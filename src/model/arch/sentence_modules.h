#pragma once

#include <filesystem>

#include "model/arch/importer.h"

namespace lockstep::model {

/// Writes the pooling of a sentence-transformers folder. A module that would change the embeddings
/// and is not implemented is an unsupported error. A folder without modules.json is left alone.
void import_sentence_modules(const std::filesystem::path& folder, const Importer& model);

}  // namespace lockstep::model
