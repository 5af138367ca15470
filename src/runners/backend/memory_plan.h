#pragma once

#include <cstdint>
#include <functional>

#include "lockstep/info.h"
#include "runners/cpu/native_runner.h"

namespace lockstep::runners {

/// What a plan is made from.
struct MemoryDemand {
  std::function<cpu::NativeFootprint(int context_length)> footprint;
  std::uint64_t other_bytes = 0;
  int trained_context = 0;
};

/// An estimate for the tokenizer, the sampler and the program.
std::uint64_t program_bytes(int vocabulary_size);

/// By bisection, the largest count from 1 to `most` for which something holds, or else 0.
int largest_true(int most, const std::function<bool(int)>& holds);

/// Keeps a context length that is set. Otherwise it takes the trained one if that leaves the margin
/// free, or else the largest multiple of 256 that does, but no less than `fit_min_context`.
MemoryPlan fit_context(int trained, const EngineOptions& options,
                       const std::function<MemoryPlan(int context_length)>& plan_for);

/// fit_context() for the native runner.
MemoryPlan plan_memory(const MemoryDemand& demand, const EngineOptions& options,
                       std::uint64_t available_bytes);

/// On the host and the devices together.
std::uint64_t all_context_bytes(const MemoryPlan& plan);

/// What the state of all sequences, running and cached, may take under this plan.
std::uint64_t state_budget(const MemoryPlan& plan);

}  // namespace lockstep::runners
