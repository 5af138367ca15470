#include "runners/backend/memory_plan.h"

#include <algorithm>

namespace lockstep::runners {
namespace {

// Fitted to the resident size measured with vocabularies of 49,000 and 152,000 tokens.
constexpr std::uint64_t kProgramBytes = 16 * kMiB;
constexpr std::uint64_t kBytesPerVocabularyToken = 200;
constexpr int kContextGranule = 256;
constexpr int kTokensPerCheckpoint = 256;  // in a long message; short ones have more

/// Of one sequence that fills the context.
std::uint64_t checkpoint_bytes(const cpu::NativeFootprint& footprint, int context_length,
                               const EngineOptions& options) {
  if (footprint.checkpoint == 0 || options.cache_bytes == 0U) return 0;
  std::uint64_t count = std::min<std::uint64_t>(options.checkpoint_bytes / footprint.checkpoint,
                                                (context_length - 1) / kTokensPerCheckpoint + 1);
  if (options.max_checkpoints > 0) count = std::min<std::uint64_t>(count, options.max_checkpoints);
  return count * footprint.checkpoint;
}

}  // namespace

std::uint64_t program_bytes(int vocabulary_size) {
  return kProgramBytes + kBytesPerVocabularyToken * vocabulary_size;
}

int largest_true(int most, const std::function<bool(int)>& holds) {
  int low = 0;  // holds, or is 0
  for (int high = most + 1; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

MemoryPlan fit_context(int trained, const EngineOptions& options,
                       const std::function<MemoryPlan(int context_length)>& plan_for) {
  const auto fits = [&](int granules) { return plan_for(granules * kContextGranule).fits(); };
  const int largest = plan_for(trained).fits()
                          ? trained
                          : largest_true((trained - 1) / kContextGranule, fits) * kContextGranule;
  const int fitted = std::max(largest, std::min(options.fit_min_context, trained));
  MemoryPlan plan = plan_for(options.context_length != 0 ? options.context_length : fitted);
  plan.largest_context = largest;
  return plan;
}

MemoryPlan plan_memory(const MemoryDemand& demand, const EngineOptions& options,
                       std::uint64_t available_bytes) {
  const int sequences = std::max(options.parallel, 1);
  const auto plan_for = [&](int context_length) {
    const cpu::NativeFootprint footprint = demand.footprint(context_length);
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
  return fit_context(demand.trained_context, options, plan_for);
}

std::uint64_t all_context_bytes(const MemoryPlan& plan) {
  std::uint64_t bytes = plan.context_bytes;
  for (const DeviceMemory& device : plan.devices) bytes += device.context_bytes;
  return bytes;
}

std::uint64_t state_budget(const MemoryPlan& plan) {
  const std::uint64_t spare =
      plan.fits_host() ? plan.available_bytes - plan.margin_bytes - plan.total_bytes() : 0;
  return all_context_bytes(plan) + spare;
}

}  // namespace lockstep::runners
