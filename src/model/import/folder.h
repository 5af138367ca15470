// What a Hugging Face folder holds beside its weights and its family's own settings: things that
// must be refused, the sampler's defaults, and the modules of sentence-transformers.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "model/import/importer.h"

namespace lockstep::model {

/// Refuses files that change the meaning of the weights, such as an adapter.
void refuse_weight_changes(const std::filesystem::path& folder);

/// Refuses code of the model's own, and settings from other families. Most keys of config.json are
/// notes on training and tools, so any others pass. So do those in `own`, which the family checks.
void refuse_foreign_settings(const Config& config, std::span<const std::string_view> own);

/// Writes the settings in generation_config.json, if there is one, as `general.sampling.*` keys.
/// They are only defaults for a request, so one that Lockstep does not apply gets a warning, and
/// the model still loads.
void import_generation_config(const std::filesystem::path& folder, formats::Metadata& metadata);

/// Writes the pooling, the Dense modules and the SentenceSettings. A module or setting that would
/// change the embeddings and is not implemented is an unsupported error. Other folders are left
/// alone.
void import_sentence_modules(const std::filesystem::path& folder, const Importer& model);

/// GGUF has no standard keys for these, so they are kept under `lockstep.embedding.`.
struct SentenceSettings {
  std::string prompt;        // goes before each text, unless the request has one of its own
  bool pools_prompt = true;  // the states of a prompt's tokens count in the pooling
  int dimensions = 0;        // the leading values that a vector keeps; 0 keeps all
  std::map<std::string, std::string> named_prompts;  // which a request can choose from
};

SentenceSettings read_sentence_settings(const formats::Metadata& metadata);

}  // namespace lockstep::model
