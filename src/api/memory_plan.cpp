#include "api/memory_plan.h"

#include <algorithm>

namespace lockstep::api {
namespace {

constexpr int kContextGranule = 256;
constexpr int kTokensPerCheckpoint = 256;  // in a long message; short ones have more

template <class Fits>
int largest_fitting_context(int trained, const Fits& fits) {
  if (fits(trained)) return trained;
  // In granules: `low` fits or is 0, and `high` does not.
  int low = 0;
  int high = (trained - 1) / kContextGranule + 1;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (fits(middle * kContextGranule) ? low : high) = middle;
  }
  return low * kContextGranule;
}

/// Of one sequence that fills the context.
std::uint64_t checkpoint_bytes(const model::NativeFootprint& footprint, int context_length,
                               const EngineOptions& options) {
  if (footprint.checkpoint == 0 || options.cache_bytes == 0U) return 0;
  std::uint64_t count = std::min<std::uint64_t>(options.checkpoint_bytes / footprint.checkpoint,
                                                (context_length - 1) / kTokensPerCheckpoint + 1);
  if (options.max_checkpoints > 0) count = std::min<std::uint64_t>(count, options.max_checkpoints);
  return count * footprint.checkpoint;
}

}  // namespace

MemoryPlan plan_memory(const MemoryDemand& demand, const EngineOptions& options,
                       std::uint64_t available_bytes) {
  const int sequences = std::max(options.parallel, 1);
  const auto plan_for = [&](int context_length) {
    const model::NativeFootprint footprint = demand.footprint(context_length);
    const std::uint64_t sequence_bytes =
        footprint.kv + footprint.recurrent + checkpoint_bytes(footprint, context_length, options);
    return MemoryPlan{.context_length = context_length,
                      .sequences = sequences,
                      .model_bytes = footprint.weights,
                      .context_bytes = sequence_bytes * sequences,
                      .compute_bytes = footprint.scratch,
                      .other_bytes = demand.other_bytes,
                      .available_bytes = available_bytes,
                      .margin_bytes = options.fit_margin_bytes};
  };
  const int largest = largest_fitting_context(
      demand.trained_context, [&](int context_length) { return plan_for(context_length).fits(); });
  const int fitted = std::max(largest, std::min(options.fit_min_context, demand.trained_context));

  MemoryPlan plan = plan_for(options.context_length != 0 ? options.context_length : fitted);
  plan.largest_context = largest;
  return plan;
}

std::uint64_t state_budget(const MemoryPlan& plan) {
  const std::uint64_t spare =
      plan.fits() ? plan.available_bytes - plan.margin_bytes - plan.total_bytes() : 0;
  return plan.context_bytes + spare;
}

}  // namespace lockstep::api
