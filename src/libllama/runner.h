#pragma once

#include <functional>
#include <memory>

#include "libllama/model_file.h"

namespace lockstep::libllama {

/// `hash_weights` is called at most once, by identity().
Loaded make_runner(std::shared_ptr<llama_model> model, const Settings& settings,
                   std::function<std::uint64_t()> hash_weights);

}  // namespace lockstep::libllama
