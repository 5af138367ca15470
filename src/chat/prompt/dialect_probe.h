#pragma once

#include "chat/prompt/chat_template.h"

namespace lockstep::chat {

/// Learns what a template wants by rendering small conversations and seeing what comes through.
Dialect probe_dialect(const ChatTemplate& chat_template);

/// A conversation with a call and its result, as the template renders it. Empty if it refuses.
std::string sample_call(const ChatTemplate& chat_template);

}  // namespace lockstep::chat
