// The console's own line editing, which standard input and the chat's editor share.
#pragma once

#include <optional>
#include <string>

namespace lockstep {

/// Waits for Enter, and returns the line without its end. Nothing for a line that starts with
/// Ctrl-Z or Ctrl-D, or once the console has gone.
///
/// Under an InterruptGuard, Ctrl-C ends the wait and discards all that was typed, and the result
/// then has no meaning.
std::optional<std::string> read_console_line();

}  // namespace lockstep
