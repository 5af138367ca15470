// Finds libllama's GPUs and buffer types by name.
#pragma once

#include <regex>
#include <string>

#include "runners/llama/library.h"

namespace lockstep::llama {

/// An unknown name is an error that lists the known ones.
ggml_backend_dev_t find_gpu(const std::string& name);

/// One item of Offload::override_tensor.
struct TensorOverride {
  explicit TensorOverride(const std::string& text);

  std::string pattern;
  std::regex expression;
  ggml_backend_buffer_type_t buffer_type = nullptr;
};

}  // namespace lockstep::llama
