#pragma once

#include "base/json.h"
#include "lockstep/lockstep_c.h"
#include "lockstep/options.h"

namespace lockstep::capi {

/// For an engine's options and an embedder's. Those of `offload` stand beside the rest.
template <class Options, class Visit>
void for_each_runner_option(Options& options, Visit&& field) {
  field("runner", options.runner);
  field("gpu_layers", options.offload.gpu_layers);
  field("devices", options.offload.devices);
  field("tensor_split", options.offload.tensor_split);
  field("override_tensor", options.offload.override_tensor);
  field("device_margin_bytes", options.offload.device_margin_bytes);
}

EngineOptions read_engine_options(const char* options, lockstep_progress_fn progress, void* user);

/// What read_engine_options() reads back.
Json engine_options_json(const EngineOptions& options);

}  // namespace lockstep::capi
