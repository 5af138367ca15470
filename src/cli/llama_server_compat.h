// What is here only so that a command line written for llama-server works with `serve` and `batch`.

#pragma once

#include <string>

#include "cli/command.h"
#include "lockstep/chat.h"
#include "lockstep/options.h"

namespace lockstep::cli {

/// Gives `flags` llama-server's other spellings, and adds the flags that only it has.
Flags with_llama_server_flags(Flags flags, EngineOptions& engine, std::string& reasoning_effort);
/// Applies --reasoning-effort. It wins over the other flags, wherever they stand.
void apply_reasoning_effort(const std::string& effort, ChatOptions& chat);

}  // namespace lockstep::cli
