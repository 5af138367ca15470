#include "runners/backend/expert_plan.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "runners/common/backend.h"

namespace lockstep::runners {
namespace {

constexpr std::uint64_t kSharesBesideContext = 4;
// The usual margin would be most of a small machine, and all of it would come out of the cache.
constexpr std::uint64_t kLeastMarginsInMemory = 8;

MemoryPlan with_modest_margin(MemoryPlan plan) {
  if (plan.margin_bytes == EngineOptions().fit_margin_bytes) {
    plan.margin_bytes = std::min(plan.margin_bytes, plan.available_bytes / kLeastMarginsInMemory);
  }
  return plan;
}

std::uint64_t unplanned_bytes(const MemoryPlan& plan) {
  const std::uint64_t taken = plan.total_bytes() + plan.margin_bytes;
  return plan.available_bytes - std::min(taken, plan.available_bytes);
}

MemoryPlan with_cache_of(MemoryPlan plan, const cpu::ExpertSizes& experts, std::uint64_t bytes) {
  plan.expert_bytes = experts.all;
  plan.expert_cache_bytes = std::clamp<std::uint64_t>(bytes, experts.largest, experts.all);
  plan.model_bytes += plan.expert_cache_bytes;
  const double absent = static_cast<double>(experts.all - plan.expert_cache_bytes) / experts.all;
  plan.expert_read_bytes_per_token = static_cast<std::uint64_t>(absent * experts.per_token);
  return plan;
}

}  // namespace

MemoryPlan add_readers_expert_cache(MemoryPlan plan, const cpu::ExpertSizes& experts) {
  MemoryPlan idle = plan;
  idle.context_bytes = 0;
  idle.margin_bytes = EngineOptions().fit_margin_bytes;
  const std::uint64_t shared = unplanned_bytes(with_modest_margin(std::move(idle)));
  const std::uint64_t context = std::min(plan.context_bytes, shared / kSharesBesideContext);
  return with_cache_of(std::move(plan), experts, shared - context);
}

MemoryPlan fit_beside_experts(int trained, const cpu::ExpertSizes& experts,
                              const EngineOptions& options,
                              const std::function<MemoryPlan(int context_length)>& plan_for) {
  const auto fit_beside = [&](std::uint64_t cache_bytes) {
    return fit_context(trained, options, [&](int context_length) {
      return with_cache_of(with_modest_margin(plan_for(context_length)), experts, cache_bytes);
    });
  };
  // A bound that all the experts are within is no size to keep to.
  if (options.expert_cache_bytes.value_or(experts.all) < experts.all) {
    return fit_beside(*options.expert_cache_bytes);
  }
  int context_length = options.context_length;
  if (context_length == 0) {
    const std::uint64_t shared = unplanned_bytes(with_modest_margin(plan_for(1)));
    context_length = fit_beside(shared - shared / kSharesBesideContext).context_length;
  }
  MemoryPlan plan = with_modest_margin(plan_for(context_length));
  plan = with_cache_of(plan, experts, unplanned_bytes(plan));
  plan.largest_context = fit_beside(0).largest_context;
  return plan;
}

bool reads_experts_uncached(const MemoryPlan& plan) {
  return plan.expert_bytes > unplanned_bytes(plan);
}

void announce_expert_cache(const MemoryPlan& plan, const EngineOptions& options) {
  if (plan.expert_bytes == 0) return;
  if (options.expert_cache_bytes.value_or(plan.expert_bytes) < plan.expert_bytes) return;
  const bool is_crowded = plan.sequences > 0 && plan.context_bytes > plan.expert_cache_bytes / 2;
  notify(
      LogLevel::warning,
      "the model does not fit in memory, so {} of its {} MiB of experts are held, and the others "
      "are read from disk as needed. That is slower, and changes no token{}",
      plan.expert_cache_bytes / kMiB, plan.expert_bytes / kMiB,
      is_crowded ? ". A lower -c would leave them more memory" : "");
}

}  // namespace lockstep::runners
