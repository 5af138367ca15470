// Finds and downloads models by name. It uses the cache and the environment variables of Hugging
// Face's own tools, so that the two share their files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::hub {

struct DownloadProgress {
  std::string_view file;         // the one being fetched
  std::uint64_t done_bytes = 0;  // of all the files that were missing
  std::uint64_t total_bytes = 0;
};

/// Twice the header of a model with a vocabulary of 262,144 tokens.
inline constexpr std::uint64_t kGgufStartBytes = 32 << 20;

struct LocateOptions {
  /// Ask the hub for the newest revision even if the model is cached.
  bool update = false;
  /// Look for the repository's projector for images or audio, in place of its model.
  bool projector = false;
  /// A GGUF model's download brings its projector, and a cached folder gets its processor's files.
  bool with_projector = false;
  /// Look for a LoRA adapter instead: PEFT's two files, or else a GGUF file.
  bool adapter = false;
  /// It is to draft, so a drafter's GGUF file may stand for a cached repository without a model.
  bool drafter = false;
  /// Returning false stops with a `cancelled` error; the next attempt resumes. While the hub has
  /// us wait before any size is known, it is told of 0 bytes of 1.
  std::function<bool(const DownloadProgress&)> progress;
  /// Sees a model before its weights are downloaded, and throws to refuse it. It gets a folder that
  /// has the settings files, or the first kGgufStartBytes or more of a GGUF file or of its first
  /// shard. A GGUF file that is no longer than that is downloaded unseen.
  std::function<void(const std::filesystem::path&)> preview;
};

struct ModelLocation {
  std::filesystem::path path;  // a GGUF file (the first shard), or a Hugging Face folder
  /// The `:quant` of a name that led to safetensors, as typed. The caller applies it at load.
  std::string load_quant;
};

/// Finds what `model` stands for: an existing path as it is, or else `owner/name[:quant]` or
/// its address on the hub, which is downloaded unless it is cached, or else a short name of a
/// cached model, as InstalledModels::find() takes it. Anything else is a not_found error.
ModelLocation locate_model(std::string_view model, const LocateOptions& options = {});

/// The projector file that comes with the GGUF model `model`, which has been located at `file`, by
/// the rules of pair_projector(). It may be empty. Nothing is downloaded.
std::filesystem::path find_projector(std::string_view model, const std::filesystem::path& file);

/// The file or folder of the drafter that comes with `model`, which has been located at `path`, by
/// the rules of pair_drafter(). It may be empty. Nothing is downloaded.
std::filesystem::path find_drafter(std::string_view model, const std::filesystem::path& path,
                                   std::span<const std::string_view> marks);

/// The name of the drafter that the model's repository had when the model was downloaded, unless
/// fetch_drafter() has been tried since. It may be empty. The hub is not asked.
std::string unfetched_drafter(std::string_view model, const std::filesystem::path& path,
                              std::span<const std::string_view> marks);

/// Downloads that one, unless its files have more than `most_bytes`, and returns as find_drafter().
/// An attempt is made again only if it was cancelled, or if it did not ask the hub: when offline,
/// or with a cache that may not be written to.
std::filesystem::path fetch_drafter(std::string_view model, const std::filesystem::path& path,
                                    std::span<const std::string_view> marks,
                                    std::uint64_t most_bytes, const LocateOptions& options);

/// For a model with towers, which has been located at `folder`. It is a not_found error if that is
/// a cached snapshot without any of the processor's files, which its repository may have.
void check_processor_is_known(std::string_view model, const std::filesystem::path& folder);

/// For a model that has been located and is to embed texts with its own pooling. It is a not_found
/// error if that is a cached snapshot without modules.json, which its repository may have.
void check_pooling_is_known(std::string_view model);

}  // namespace lockstep::hub
