#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/lora.h"
#include "lockstep/progress.h"

// Wherever the library takes a model, it may be a GGUF file (or any of its shards), a Hugging Face
// folder, or `owner/name[:quant]`, which is downloaded to the Hugging Face cache if it is not
// there. That name may also be given as `hf.co/owner/name` or as an address on the hub, and a model
// in the cache may be named without its owner.

namespace lockstep {

inline constexpr std::string_view kDefaultModel = "ibm-granite/granite-4.0-350m";

struct PullOptions {
  bool update = false;  ///< Ask the hub for a newer revision even if the model is cached.
  ProgressHandler on_progress;
  bool mmproj_auto = true;   ///< Download a GGUF model's projector with it.
  bool drafter_auto = true;  ///< Download the drafter that is published with it, if that may fit.
};

/// Returns where the model lies. A download that was stopped resumes. A model whose settings show
/// that it cannot run is an `unsupported` error, before its weights are downloaded.
std::filesystem::path pull_model(std::string_view model, const PullOptions& options = {});

struct CachedModel {
  std::string name;  ///< As the library takes it.
  std::filesystem::path path;
  std::uint64_t bytes = 0;
};

/// The complete models in the Hugging Face cache, by name, whichever tool fetched them.
std::vector<CachedModel> cached_models();

struct ConvertOptions {
  std::string quant;  ///< As EngineOptions::quant.
  int threads = 0;    ///< 0 is every core that the process may use.
  ProgressHandler on_progress;
  bool force = false;             ///< Replace a destination that is not a GGUF file.
  std::vector<LoraAdapter> lora;  ///< Merged into the weights, before those are quantised.
  bool mmproj_auto = true;        ///< Write the projector of a folder that has one.
};

/// Writes a GGUF file that llama.cpp loads too. It appears whole or not at all. Without `force`,
/// it replaces only a GGUF file or an empty one. It never replaces a file of the source model, a
/// folder or a device. A symbolic link is written through.
///
/// The towers of a folder that sees or hears go to a second file by the same rules, whose name is
/// the destination's after "mmproj-". It returns that file's path, or else an empty one.
std::filesystem::path convert_model(std::string_view model,
                                    const std::filesystem::path& destination,
                                    const ConvertOptions& options = {});

}  // namespace lockstep
