#pragma once

#include "runners/backend/device_fit.h"
#include "runners/backend/llama_source.h"

/// What an engine and an embedder both need to start on libllama.
namespace lockstep::runners {

/// `draft` may be null.
DeviceFit fit_llama(const LlamaSource& source, const LlamaSource* draft,
                    const EngineOptions& options, std::uint64_t projector_bytes = 0);

/// The settings to load with. It refuses a plan that the host has no room for.
llama::Settings settings_to_load(const DeviceFit& fit, const EngineOptions& options);

}  // namespace lockstep::runners
