#pragma once

#include "api/device_fit.h"
#include "api/llama_source.h"

/// What an engine and an embedder both need to start on libllama.
namespace lockstep::api {

/// `draft` may be null.
DeviceFit fit_llama(const LlamaSource& source, const LlamaSource* draft,
                    const EngineOptions& options, std::uint64_t projector_bytes = 0);

/// The settings to load with. It refuses a plan that the host has no room for.
libllama::Settings settings_to_load(const DeviceFit& fit, const EngineOptions& options);

}  // namespace lockstep::api
