// llama-server's routes for a model's LoRA adapters, and the default scales that they set.

#pragma once

#include <span>
#include <vector>

#include "server/call.h"

namespace lockstep::server {

std::span<const Route> lora_routes();

/// What the call's tenant has posted for the call's model. An empty list is the model's default.
std::vector<LoraScale> posted_lora(const Call& call);

}  // namespace lockstep::server
