#include "runners/llama/devices.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {
namespace {

// std::regex, which libllama uses too, recurses on a pattern.
constexpr std::size_t kMaxPatternBytes = 1024;

std::vector<ggml_backend_dev_t> all_devices() {
  std::vector<ggml_backend_dev_t> devices(LLAMA_CALL(ggml_backend_dev_count)());
  for (std::size_t i = 0; i < devices.size(); ++i) devices[i] = LLAMA_CALL(ggml_backend_dev_get)(i);
  return devices;
}

ggml_backend_dev_props properties_of(ggml_backend_dev_t device) {
  ggml_backend_dev_props properties{};
  LLAMA_CALL(ggml_backend_dev_get_props)(device, &properties);
  return properties;
}

/// The cards, or without any the integrated GPUs. Two backends may both offer one device.
std::vector<ggml_backend_dev_t> default_gpus() {
  std::vector<ggml_backend_dev_t> gpus;
  std::set<std::string> seen;
  for (const auto type : {GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU}) {
    for (ggml_backend_dev_t device : all_devices()) {
      const ggml_backend_dev_props found = properties_of(device);
      if (found.type != type) continue;
      if (found.device_id == nullptr || seen.insert(found.device_id).second) gpus.push_back(device);
    }
    if (!gpus.empty()) break;
  }
  return gpus;
}

}  // namespace

ggml_backend_dev_t find_gpu(const std::string& name) {
  std::vector<std::string_view> known;
  for (ggml_backend_dev_t device : all_devices()) {
    const auto type = LLAMA_CALL(ggml_backend_dev_type)(device);
    if (type != GGML_BACKEND_DEVICE_TYPE_GPU && type != GGML_BACKEND_DEVICE_TYPE_IGPU) continue;
    if (LLAMA_CALL(ggml_backend_dev_by_name)(name.c_str()) == device) return device;
    known.emplace_back(LLAMA_CALL(ggml_backend_dev_name)(device));
  }
  known.emplace_back("none");
  fail(ErrorKind::not_found, "libllama has no GPU named '{:.100}'; expected one of {}", name,
       fmt::join(known, ", "));
}

std::vector<DeviceMemory> find_gpus(std::span<const std::string> names) {
  std::vector<ggml_backend_dev_t> devices;
  if (names.empty()) devices = default_gpus();
  for (const std::string& name : names) {
    if (name == "none" && names.size() == 1) break;
    ggml_backend_dev_t device = find_gpu(name);
    if (std::ranges::count(devices, device) > 0) {
      fail(ErrorKind::invalid_argument, "the device {} is named twice", name);
    }
    devices.push_back(device);
  }
  std::vector<DeviceMemory> gpus;
  for (ggml_backend_dev_t device : devices) {
    const ggml_backend_dev_props found = properties_of(device);
    gpus.push_back({.name = found.name,
                    .description = found.description,
                    .capacity_bytes = found.memory_total,
                    .available_bytes = found.memory_free});
  }
  return gpus;
}

TensorOverride::TensorOverride(const std::string& text) {
  const std::size_t sign = text.rfind('=');
  if (sign == std::string::npos || sign == 0 || sign > kMaxPatternBytes) {
    fail(ErrorKind::invalid_argument,
         "override_tensor has '{:.100}'; expected PATTERN=BUFFER, with a pattern of 1 to {} bytes",
         text, kMaxPatternBytes);
  }
  pattern = text.substr(0, sign);
  try {
    expression.assign(pattern);
  } catch (const std::regex_error& error) {
    fail(ErrorKind::invalid_argument, "override_tensor has the faulty pattern '{:.100}': {}",
         pattern, error.what());
  }
  const std::string name = text.substr(sign + 1);
  std::set<std::string_view> known;
  for (ggml_backend_dev_t device : all_devices()) {
    ggml_backend_buffer_type_t type = LLAMA_CALL(ggml_backend_dev_buffer_type)(device);
    const std::string_view own_name = LLAMA_CALL(ggml_backend_buft_name)(type);
    if (own_name == name || LLAMA_CALL(ggml_backend_dev_by_name)(name.c_str()) == device) {
      buffer_type = type;
      return;
    }
    known.insert(own_name);
  }
  fail(ErrorKind::invalid_argument, "override_tensor has the buffer '{:.100}'; expected one of {}",
       name, fmt::join(known, ", "));
}

}  // namespace lockstep::llama
