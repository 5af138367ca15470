#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "lockstep/progress.h"
#include "os/temporary_folder.h"
#include "runners/llama/model_file.h"

namespace lockstep::runners {

/// A model whose header libllama has checked. It reads only GGUF files and quantises nothing, so a
/// folder, or a file with a `quant`, is first converted to a temporary file.
struct LlamaSource {
  LlamaSource(std::string_view model, std::string_view quant, const ProgressHandler& on_progress);

  tokenizer::Tokenizer read_tokenizer() const;

  std::unique_ptr<TemporaryFolder> converted;
  std::filesystem::path gguf;
  formats::Metadata metadata;
  std::unique_ptr<llama::ModelFile> file;
  ModelFacts facts;
};

}  // namespace lockstep::runners
