// The Backend of the libllama runner. With read_gguf_tokenizer(), it is all that the library uses
// of this folder to load a model, and it is there in a build without libllama too.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "formats/tensor.h"
#include "os/temporary_folder.h"
#include "runners/common/backend.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {

std::unique_ptr<runners::Backend> open_backend(const EngineOptions& options);

/// Lockstep's own tokenizer for a GGUF file, or libllama's if it is of a kind that Lockstep lacks.
/// The file's `tensors` show whether its model is padded past the listed tokens. libllama runs no
/// such model.
tokenizer::Tokenizer read_gguf_tokenizer(const std::filesystem::path& path,
                                         const formats::Metadata& metadata,
                                         std::span<const formats::Tensor> tensors = {});

/// A model whose header libllama has checked. It reads only GGUF files and quantises nothing, so a
/// folder, or a file with a `quant`, is first converted to a temporary file.
struct Source {
  Source(std::string_view model, std::string_view quant, const ProgressHandler& on_progress,
         bool fetches_projector = false);

  tokenizer::Tokenizer read_tokenizer() const;

  std::unique_ptr<TemporaryFolder> converted;
  std::filesystem::path gguf;
  formats::Metadata metadata;
  std::unique_ptr<CheckedFile> file;
  ModelFacts facts;
};

}  // namespace lockstep::llama
