#pragma once

#include <memory>
#include <optional>

#include "api/source.h"
#include "engine/generator.h"
#include "lockstep/info.h"

/// From EngineOptions to what the lower layers take.
namespace lockstep::api {

/// Throws for a value that is out of range, or that this build or processor cannot honour. It is
/// quick, so that a mistake costs no download.
void check_options(const EngineOptions& options);

/// The draft model that the options name, if any, once its vocabulary is found to be the target's.
/// A file with only an MTP head becomes part of the target instead.
std::optional<model::Blueprint> find_draft_model(Source& target, const EngineOptions& options);

ModelFacts facts_of(const Source& source, const std::string& name);

/// Refuses weights that cannot fit, since the system would end the process instead. A context
/// takes memory only as it fills, so one that may not fit gets a warning.
void check_fit(const MemoryPlan& plan);

ModelInfo inspect(const Source& source, const std::optional<model::Blueprint>& draft_model,
                  const EngineOptions& options);

/// Reads the weights and starts the step loop.
std::shared_ptr<engine::Generator> start_generator(
    const model::Blueprint& blueprint, const std::optional<model::Blueprint>& draft_model,
    text::Tokenizer tokenizer, const EngineOptions& options, const MemoryPlan& plan);

}  // namespace lockstep::api
