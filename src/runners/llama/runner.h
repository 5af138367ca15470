#pragma once

#include <cstdint>
#include <memory>

#include "runners/llama/model_file.h"

namespace lockstep::llama {

/// `weights_hash` stands for all that the state depends on in the model.
Loaded make_runner(std::shared_ptr<llama_model> model, const Settings& settings,
                   std::uint64_t weights_hash);

}  // namespace lockstep::llama
