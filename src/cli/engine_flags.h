#pragma once

#include <string>

#include "cli/command.h"
#include "lockstep/options.h"

/// The flags that several commands share.
namespace lockstep::cli {

/// -t and -v, which every command takes.
Flags common_flags(int& threads);

Flag model_flag(std::string& model);
Flag quant_flag(std::string& quant);
Flag isa_flag(std::string& isa);
Flag chat_template_flag(std::optional<std::string>& source);

Flags runner_flags(std::string& runner, Offload& offload);

/// The model, and all that decides its memory and its arithmetic. Includes the common flags.
Flags model_flags(EngineOptions& options);

Flag parallel_flag(EngineOptions& options);
Flags cache_flags(EngineOptions& options);
Flags drafter_flags(EngineOptions& options);

}  // namespace lockstep::cli
