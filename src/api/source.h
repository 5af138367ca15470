#pragma once

#include <filesystem>
#include <string_view>

#include "formats/hub.h"
#include "lockstep/model_files.h"
#include "model/checkpoint.h"
#include "text/tokenizer.h"

namespace lockstep::api {

/// Finds a model, downloading it if need be.
formats::ModelLocation locate(std::string_view model, const PullOptions& options);

/// A model, or a part of one, whose header has been read.
struct OpenModel {
  std::filesystem::path path;
  model::Checkpoint checkpoint;

  /// `quant`, unless empty, wins over a `:quant` in the name.
  OpenModel(std::string_view model, std::string_view quant, const ProgressHandler& on_progress);

  bool is_folder() const { return std::filesystem::is_directory(path); }
  text::Tokenizer read_tokenizer() const;
};

/// A whole model, whose header has been checked too.
struct Source : OpenModel {
  model::Blueprint blueprint = model::describe(checkpoint);

  using OpenModel::OpenModel;
};

/// Tells the handler, if there is one, and throws `cancelled` if it says to stop.
void report(const ProgressHandler& handler, const Progress& progress);

}  // namespace lockstep::api
