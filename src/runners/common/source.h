// Finds a model by its name or path, opens it, and converts it. Every backend starts here.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "hub/hub.h"
#include "lockstep/error.h"
#include "lockstep/model_files.h"
#include "lockstep/options.h"
#include "model/fingerprint.h"
#include "model/model_file.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::runners {

/// Whether a runner other than the native one may run GGUF files of this architecture.
using OtherRunner = bool (*)(std::string_view architecture);

hub::LocateOptions locate_options(const PullOptions& options);
/// `part` is what hub::LocateOptions::preview gets, of the model that the user knows by this name.
void refuse_if_unsupported(std::string_view model, const std::filesystem::path& part,
                           OtherRunner other);
[[noreturn]] void refuse_before_weights(ErrorKind kind, std::string reason, std::string_view model,
                                        const std::filesystem::path& part);

/// Finds a model, downloading it if need be. If its config.json or its GGUF header shows that
/// neither the native runner nor `other` supports it, that is an error before the weights come.
hub::ModelLocation locate(std::string_view model, const PullOptions& options,
                          OtherRunner other = nullptr);
/// Finds a model for the sake of its tokenizer, whether or not it can run.
std::filesystem::path locate_tokenizer(std::string_view model, const ProgressHandler& on_progress);
/// The same for a projector, which is one GGUF file or a folder.
std::filesystem::path locate_projector(std::string_view name, const ProgressHandler& on_progress);

/// The same for LoRA adapters, whose names it replaces by their paths.
std::vector<LoraAdapter> locate_adapters(std::vector<LoraAdapter> adapters,
                                         const ProgressHandler& on_progress);

/// As model::open_model_file(). `quant`, unless empty, wins over the location's. Without either, a
/// trained drafter that is not quantised yet becomes Q4_0, since its errors change no token.
model::ModelFile open_located(const hub::ModelLocation& location, std::string_view quant,
                              const std::vector<LoraAdapter>& merged = {});

/// A model, or a part of one, whose header has been read.
struct OpenModel {
  std::filesystem::path path;
  model::ModelFile file;
  std::shared_ptr<model::Fingerprint> fingerprint;  // of the file; seal it after a load

  /// `quant`, unless empty, wins over a `:quant` in the name. `merged` join the weights.
  OpenModel(std::string_view model, std::string_view quant, const ProgressHandler& on_progress,
            const std::vector<LoraAdapter>& merged = {});

  bool is_folder() const { return std::filesystem::is_directory(path); }
};

/// A whole model, whose header has been checked too.
struct Source : OpenModel {
  RopeOptions rope;  // with LongRoPE's factors pinned
  model::Blueprint blueprint = model::describe(file, rope);

  using OpenModel::OpenModel;
  explicit Source(OpenModel opened) : OpenModel(std::move(opened)) {}
  explicit Source(const EngineOptions& options);

  /// See model::complete_reranker().
  void complete_reranker(const tokenizer::Tokenizer& tokenizer);
  /// Writes it as a GGUF file. A folder's tokenizer goes into the file too.
  void convert(const std::filesystem::path& destination, int threads,
               const ProgressHandler& on_progress);
};

void write_model_file(const model::ModelFile& file, const std::filesystem::path& destination,
                      int threads, const ProgressHandler& on_progress);

/// Tells the handler, if there is one, and throws `cancelled` if it says to stop.
void report(const ProgressHandler& handler, const Progress& progress);

/// Passes the share of a model's weights that a runner has loaded to report().
std::function<void(double)> load_reporter(ProgressHandler handler, std::string model,
                                          std::uint64_t weight_bytes);

}  // namespace lockstep::runners
