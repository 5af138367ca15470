// What a sentence-transformers folder adds to its model: the pooling, a default prompt, and a
// default length for the vectors.
#pragma once

#include <filesystem>
#include <string>

#include "model/import/importer.h"

namespace lockstep::model {

/// Writes the pooling and the SentenceSettings. A module or setting that would change the
/// embeddings and is not implemented is an unsupported error. Other folders are left alone.
void import_sentence_modules(const std::filesystem::path& folder, const Importer& model);

/// GGUF has no standard keys for these, so they are kept under `lockstep.embedding.`.
struct SentenceSettings {
  std::string prompt;        // goes before each text, unless the request has one of its own
  bool pools_prompt = true;  // the states of a prompt's tokens count in the pooling
  int dimensions = 0;        // the leading values that a vector keeps; 0 keeps all
};

SentenceSettings read_sentence_settings(const formats::Metadata& metadata);

}  // namespace lockstep::model
