#pragma once

#include <variant>

#include "lockstep/options.h"
#include "runners/backend/llama_source.h"
#include "runners/backend/source.h"

namespace lockstep::runners {

/// Throws for a `runner` or an `offload` that can never work. It opens nothing.
void check_runner_options(const EngineOptions& options);

/// Opens the model for the runner that the options name. If they name none, that is the native one
/// wherever it will do, and otherwise libllama, with a warning that gives the reason.
std::variant<Source, LlamaSource> open_for_runner(const EngineOptions& options);

/// Warns if `offload` asks for a GPU, which there is not for this reason.
void warn_of_no_gpu(const Offload& offload, std::string_view reason);

}  // namespace lockstep::runners
