// Fits a model to the host and its GPUs: the context, the layers and the experts.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "lockstep/info.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {

/// What a plan for the host and its GPUs is made from.
struct DeviceDemand {
  std::function<Footprint(const Placement&, int context_length)> footprint;
  std::uint64_t other_bytes = 0;
  int trained_context = 0;
  bool has_experts = false;
};

struct DeviceFit {
  Placement placement;
  MemoryPlan plan;
};

/// Chooses what the options leave unset, so that the host and each GPU keep their margins. It
/// first shortens the context, as fit_context() does. If that is not enough, it fills the GPUs with
/// layers from the last one back, without their experts, and then with experts.
DeviceFit fit_devices(const DeviceDemand& demand, const EngineOptions& options,
                      std::vector<DeviceMemory> gpus, std::uint64_t available_bytes);

}  // namespace lockstep::llama
