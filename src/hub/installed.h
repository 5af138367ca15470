// The models that are on this machine: listing them, finding one by name, and removing one.
// Nothing here uses the network, and no name is ever taken for a path.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/log.h"

namespace lockstep::hub {

struct LocalRepository;

struct InstalledModel {
  /// In the cache `owner/name`, with `:quant` for a GGUF file. In a folder of models, the file's
  /// name without `.gguf`, or the subfolder's, with `:quant` if that has several models.
  std::string name;
  std::filesystem::path path;  // a GGUF file (the first shard), or a Hugging Face folder
  std::uint64_t bytes = 0;
  std::chrono::system_clock::time_point modified;  // of its newest file
  std::string quant;  // as a GGUF file's name gives it, in upper case; may be empty
  /// From find() alone: the `:quant` of a name that led to safetensors, in upper case. The caller
  /// applies it at load. `name` ends in it, so two results with one name are the same model.
  std::string load_quant;
  std::filesystem::path projector;  // the file that comes with a GGUF model, if one does
  std::filesystem::path drafter;    // the file or folder that comes with the model, likewise
  bool is_drafter = false;          // it only drafts for another model
};

/// The Hugging Face cache, or a folder of models. Every call looks at the disk afresh, and reads a
/// GGUF file's header only the first time that it meets the file. Any thread may call it.
class InstalledModels {
 public:
  /// Without a `folder`, the cache. A folder holds GGUF files, and subfolders, one or two deep,
  /// with GGUF files or a Hugging Face model. A folder that does not exist is a not_found error.
  /// A damaged model that is left out is logged at the level `complaints`.
  explicit InstalledModels(std::filesystem::path folder = {},
                           LogLevel complaints = LogLevel::warning);

  /// Sorted by name. Adapters, projectors and unfinished downloads are left out.
  std::vector<InstalledModel> list() const;

  /// The model that `name` stands for, or nothing. Letter case does not matter, and the closest
  /// kind of match wins:
  ///
  ///     owner/name[:quant], also after hf.co/ or as an address on the hub; `:latest` is no tag
  ///     name[:quant], without the owner, and then without a final -GGUF
  ///     Ollama's way, as in smollm2:135m for SmolLM2-135M-Instruct
  ///
  /// A name that fits several models is an invalid_argument error that lists them. One repository's
  /// quantisations are not such a case, since the usual one is chosen.
  std::optional<InstalledModel> find(std::string_view name) const;
  /// The same, but an unknown name is a not_found error, with any suggestion.
  InstalledModel get(std::string_view name) const;

  /// For a name that find() does not know: the models that it may have meant, as in "a or b". They
  /// are the other quantisations of its repository, or those of a similar name. It may be empty.
  std::string suggest(std::string_view name) const;

  /// Deletes a model's own files and returns what it was. It keeps blobs that another model uses,
  /// and removes a link without following it. It does not guess: Ollama's way of naming is a
  /// not_found error like any unknown name, and a repository with several quantisations needs its
  /// `:quant` (invalid_argument). While the repository is being downloaded it is an `io` error.
  InstalledModel remove(std::string_view name) const;

 private:
  class Reader;

  std::vector<LocalRepository> repositories() const;
  [[noreturn]] void fail_as_unknown(std::string_view name) const;

  std::filesystem::path folder_;
  std::shared_ptr<Reader> reader_;
};

}  // namespace lockstep::hub
