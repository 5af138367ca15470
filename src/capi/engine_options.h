#pragma once

#include "base/json.h"
#include "lockstep/lockstep_c.h"
#include "lockstep/options.h"

namespace lockstep::capi {

EngineOptions read_engine_options(const char* options, lockstep_progress_fn progress, void* user);

/// What read_engine_options() reads back.
Json engine_options_json(const EngineOptions& options);

}  // namespace lockstep::capi
