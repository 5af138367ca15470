#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// What the llama runner puts on GPUs. Fitting chooses whatever is left unset.
struct Offload {
  /// How many of the last layers go to the devices, the output counting as one. -1 is all.
  std::optional<int> gpu_layers;
  /// By libllama's names, such as "CUDA0". Empty is every GPU, and "none" is none.
  std::vector<std::string> devices;
  std::vector<float> tensor_split;  ///< Each device's share of those layers.
  /// Each is "PATTERN=BUFFER", such as "exps=CPU": tensors whose names contain a match for the
  /// regular expression go there. The first match counts.
  std::vector<std::string> override_tensor;
  /// Memory to leave free on each device. The last value serves for the rest; empty is 1024 MiB.
  std::vector<std::uint64_t> device_margin_bytes;
};

}  // namespace lockstep
