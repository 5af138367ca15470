#pragma once

#include <memory>

#include "engine/generator.h"
#include "lockstep/info.h"
#include "runners/backend/backend.h"
#include "runners/cpu/native_runner.h"

/// From EngineOptions to what the lower layers take.
namespace lockstep::runners {

/// Throws for a value that is out of range, or that this build or processor cannot honour. It is
/// quick, so that a mistake costs no download.
void check_options(const EngineOptions& options);

cpu::NativeOptions native_options(const EngineOptions& options, int context_length);

ModelFacts facts_of(const Source& source, const std::string& name);

/// Refuses weights that cannot fit, since the system would end the process instead. A context
/// takes memory only as it fills, so one that may not fit gets a warning.
void check_fit(const MemoryPlan& plan);

/// Checks the options, finds the model and chooses its runner.
std::unique_ptr<Backend> open_backend(const EngineOptions& options);

/// Starts the step loop.
std::shared_ptr<engine::Generator> start_generator(Runners runners, tokenizer::Tokenizer tokenizer,
                                                   const EngineOptions& options,
                                                   const ModelInfo& info);

}  // namespace lockstep::runners
