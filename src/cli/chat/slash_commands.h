// The entries of a chat that start with a slash.

#pragma once

#include "cli/chat/session.h"

namespace lockstep::cli {

/// A slash and a word make a command, known or not. A path, a comment such as "/* … */" and a
/// pasted block are messages.
bool is_slash_command(const Entry& entry);

/// Returns false for a command to leave. A command that is unknown or fails is an Error.
bool obey_slash_command(std::string_view text, ChatSession& session);

}  // namespace lockstep::cli
