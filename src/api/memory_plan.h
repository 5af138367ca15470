#pragma once

#include <cstdint>
#include <functional>

#include "lockstep/info.h"
#include "model/native_runner.h"

namespace lockstep::api {

/// What a plan is made from.
struct MemoryDemand {
  std::function<model::NativeFootprint(int context_length)> footprint;
  std::uint64_t other_bytes = 0;
  int trained_context = 0;
};

/// Keeps a context length that is set. Otherwise it takes the trained one if that leaves the margin
/// free, or else the largest multiple of 256 that does, but no less than `fit_min_context`.
MemoryPlan plan_memory(const MemoryDemand& demand, const EngineOptions& options,
                       std::uint64_t available_bytes);

/// What the state of all sequences, running and cached, may take under this plan.
std::uint64_t state_budget(const MemoryPlan& plan);

}  // namespace lockstep::api
