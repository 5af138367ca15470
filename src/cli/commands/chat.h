// The command `chat`, which `run MODEL` also starts on a terminal.

#pragma once

#include "cli/request_flags.h"

namespace lockstep::cli {

/// Loads the model, and answers entries until the input ends or asks to leave.
void hold_chat(const RequestFlags& flags, bool keeps_history = true);

}  // namespace lockstep::cli
