// Shares the memory between the context and the cache of experts, for a model whose experts stay
// in its file.
#pragma once

#include <cstdint>
#include <functional>

#include "lockstep/info.h"
#include "runners/cpu/native_runner.h"

namespace lockstep::runners {

/// Adds a cache to an embedder's plan that has no experts. The context keeps its size or a quarter
/// of the memory that they share, whichever is less, since few inputs fill it.
MemoryPlan add_readers_expert_cache(MemoryPlan plan, const cpu::ExpertSizes& experts);

/// As fit_context(), with plans that have no experts. Unless the options size the cache, a fitted
/// context gets a quarter of the memory that the two share, and the cache all that is then left.
MemoryPlan fit_beside_experts(int trained, const cpu::ExpertSizes& experts,
                              const EngineOptions& options,
                              const std::function<MemoryPlan(int context_length)>& plan_for);

/// Whether the system's cache of files lacks the room for a second copy of the experts.
bool reads_experts_uncached(const MemoryPlan& plan);

/// Tells the user if the plan reads experts from the file without being asked to.
void announce_expert_cache(const MemoryPlan& plan, const EngineOptions& options);

}  // namespace lockstep::runners
