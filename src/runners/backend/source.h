#pragma once

#include <filesystem>
#include <string_view>

#include "hub/hub.h"
#include "lockstep/model_files.h"
#include "model/fingerprint.h"
#include "model/model_file.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::runners {

/// Finds a model, downloading it if need be.
hub::ModelLocation locate(std::string_view model, const PullOptions& options);
/// The same for a projector, which is one GGUF file.
std::filesystem::path locate_projector(std::string_view name, const ProgressHandler& on_progress);

/// One of a kind that Lockstep lacks comes from libllama.
tokenizer::Tokenizer read_gguf_tokenizer(const std::filesystem::path& path,
                                         const formats::Metadata& metadata);

/// A model, or a part of one, whose header has been read.
struct OpenModel {
  std::filesystem::path path;
  model::ModelFile checkpoint;
  std::shared_ptr<model::Fingerprint> fingerprint;  // of the checkpoint; seal it after a load

  /// `quant`, unless empty, wins over a `:quant` in the name.
  OpenModel(std::string_view model, std::string_view quant, const ProgressHandler& on_progress);

  bool is_folder() const { return std::filesystem::is_directory(path); }
  tokenizer::Tokenizer read_tokenizer() const;
};

/// A whole model, whose header has been checked too.
struct Source : OpenModel {
  model::Blueprint blueprint = model::describe(checkpoint);

  using OpenModel::OpenModel;
};

/// Tells the handler, if there is one, and throws `cancelled` if it says to stop.
void report(const ProgressHandler& handler, const Progress& progress);

/// Passes the share of a model's weights that a runner has loaded to report().
std::function<void(double)> load_reporter(ProgressHandler handler, std::string model,
                                          std::uint64_t weight_bytes);

}  // namespace lockstep::runners
