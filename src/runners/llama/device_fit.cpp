#include "runners/llama/device_fit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "runners/common/backend.h"

namespace lockstep::llama {
namespace {

using runners::fit_context;
using runners::largest_true;

constexpr std::uint64_t kDeviceMarginBytes = 1024 * kMiB;

bool fits_devices(const MemoryPlan& plan) {
  return std::ranges::all_of(plan.devices, &DeviceMemory::fits);
}

Placement with_host_experts(Placement placement, const std::vector<int>& layers) {
  if (layers.empty()) return placement;
  placement.overrides = {fmt::format(R"(blk\.({})\.ffn_\w+exps=CPU)", fmt::join(layers, "|"))};
  return placement;
}

class Fitter {
 public:
  Fitter(const DeviceDemand& demand, const EngineOptions& options, std::vector<DeviceMemory> gpus,
         std::uint64_t available_bytes)
      : demand_(demand),
        options_(options),
        empty_{.sequences = std::max(options.parallel, 1),
               .other_bytes = demand.other_bytes,
               .available_bytes = available_bytes,
               .margin_bytes = options.fit_margin_bytes,
               .devices = std::move(gpus)} {
    const std::vector<std::uint64_t>& margins = options.offload.device_margin_bytes;
    for (std::size_t i = 0; i < empty_.devices.size(); ++i) {
      empty_.devices[i].margin_bytes =
          margins.empty() ? kDeviceMarginBytes : margins[std::min(i, margins.size() - 1)];
    }
  }

  DeviceFit fit() {
    Placement placement = as_given();
    const MemoryPlan first = fit_context_for(placement, options_);
    if (fits_devices(first) || options_.offload.gpu_layers) return {placement, first};

    context_length_ = first.context_length;
    const int layers = std::ssize(layer_devices(placement));
    std::vector<int> host_experts;
    if (demand_.has_experts && placement.overrides.empty()) {
      host_experts.resize(layers - 1);
      std::iota(host_experts.begin(), host_experts.end(), 0);
    }
    placement.gpu_layers = largest_true(layers, [&](int count) {
      placement.gpu_layers = count;
      return fits(with_host_experts(placement, host_experts));
    });
    if (!host_experts.empty()) host_experts = leave_experts(placement, host_experts);
    placement = with_host_experts(placement, host_experts);

    EngineOptions settled = options_;
    settled.context_length = context_length_;
    MemoryPlan plan = fit_context_for(placement, settled);
    plan.host_expert_layers = std::ssize(host_experts);
    return {placement, plan};
  }

 private:
  Placement as_given() const {
    const Offload& offload = options_.offload;
    Placement placement{.gpu_layers = offload.gpu_layers.value_or(-1),
                        .overrides = offload.override_tensor};
    for (const DeviceMemory& gpu : empty_.devices) {
      placement.devices.push_back(gpu.name);
      placement.split.push_back(gpu.available_bytes -
                                std::min(gpu.margin_bytes, gpu.available_bytes));
    }
    if (placement.devices.empty() || offload.tensor_split.empty()) return placement;
    if (offload.tensor_split.size() > placement.devices.size()) {
      fail(ErrorKind::invalid_argument, "tensor_split has {} shares, and the devices are {}",
           offload.tensor_split.size(), fmt::join(placement.devices, ", "));
    }
    placement.split = offload.tensor_split;
    return placement;
  }

  MemoryPlan plan_for(const Placement& placement, int context_length) const {
    const Footprint footprint = demand_.footprint(placement, context_length);
    const auto fill = [](auto& row, const Footprint::Usage& usage) {
      row.model_bytes = usage.model;
      row.context_bytes = usage.context;
      row.compute_bytes = usage.compute;
    };
    MemoryPlan plan = empty_;
    plan.context_length = context_length;
    fill(plan, footprint.host);
    for (int i = 0; i < std::ssize(plan.devices); ++i) {
      fill(plan.devices[i], footprint.devices[i]);
      plan.devices[i].layers = std::ranges::count(footprint.layer_devices, i);
    }
    return plan;
  }

  MemoryPlan fit_context_for(const Placement& placement, const EngineOptions& options) const {
    return fit_context(demand_.trained_context, options,
                       [&](int context_length) { return plan_for(placement, context_length); });
  }

  bool fits(const Placement& placement) const {
    return fits_devices(plan_for(placement, context_length_));
  }

  std::vector<int> layer_devices(const Placement& placement) const {
    return demand_.footprint(placement, context_length_).layer_devices;
  }

  /// Returns the devices' layers whose experts there is no room for.
  std::vector<int> leave_experts(const Placement& placement, std::vector<int> layers) const {
    const std::vector<int> devices = layer_devices(placement);
    std::erase_if(layers, [&](int layer) { return devices[layer] == Footprint::kHost; });
    for (int device = std::ssize(placement.devices) - 1; device >= 0; --device) {
      // A device's layers follow each other.
      const auto device_of = [&](int layer) { return devices[layer]; };
      const auto first = std::ranges::lower_bound(layers, device, {}, device_of);
      const auto last = std::ranges::upper_bound(layers, device, {}, device_of);
      const auto without_last = [&](int count) {
        std::vector<int> left(layers.begin(), last - count);
        left.insert(left.end(), last, layers.end());
        return left;
      };
      layers = without_last(largest_true(last - first, [&](int count) {
        return fits(with_host_experts(placement, without_last(count)));
      }));
    }
    return layers;
  }

  const DeviceDemand& demand_;
  const EngineOptions& options_;
  MemoryPlan empty_;
  int context_length_ = 0;
};

}  // namespace

DeviceFit fit_devices(const DeviceDemand& demand, const EngineOptions& options,
                      std::vector<DeviceMemory> gpus, std::uint64_t available_bytes) {
  return Fitter(demand, options, std::move(gpus), available_bytes).fit();
}

}  // namespace lockstep::llama
