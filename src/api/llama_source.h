#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "base/temporary_folder.h"
#include "libllama/model_file.h"
#include "lockstep/progress.h"

namespace lockstep::api {

/// A model whose header libllama has checked. It reads only GGUF files and quantises nothing, so a
/// folder, or a file with a `quant`, is first converted to a temporary file.
struct LlamaSource {
  LlamaSource(std::string_view model, std::string_view quant, const ProgressHandler& on_progress);

  text::Tokenizer read_tokenizer() const;

  std::unique_ptr<TemporaryFolder> converted;
  std::filesystem::path gguf;
  formats::Metadata metadata;
  std::unique_ptr<libllama::ModelFile> file;
  ModelFacts facts;
};

}  // namespace lockstep::api
