// Loads a model: it checks the options, chooses a backend from the table, and starts the step loop.
// The layers above include only this header of runners/.
#pragma once

#include <memory>

#include "engine/generator.h"
#include "lockstep/info.h"
#include "runners/common/backend.h"
#include "runners/llama/backend.h"

namespace lockstep::runners {

using llama::libllama_has_architecture;
using llama::read_gguf_tokenizer;

/// Throws for a value that is out of range, or that this build or processor cannot honour. It is
/// quick, so that a mistake costs no download.
void check_options(const EngineOptions& options);

/// Checks the options, and opens the model and any draft model for the runner that they name. If
/// they name none, it is the first that will do, with a warning if that is not the native one.
std::unique_ptr<Backend> open_backend(const EngineOptions& options);

/// The native runner's row of the table.
std::unique_ptr<Backend> open_native_backend(const EngineOptions& options);

/// Downloads the drafter that is published with `model`, which lies at `path`, unless it is cached.
/// One that cannot be used is a warning.
void pull_drafter(std::string_view model, const std::filesystem::path& path,
                  const ProgressHandler& on_progress);

/// Starts the step loop.
std::shared_ptr<engine::Generator> start_generator(Runners runners, tokenizer::Tokenizer tokenizer,
                                                   const EngineOptions& options,
                                                   const ModelInfo& info);

}  // namespace lockstep::runners
