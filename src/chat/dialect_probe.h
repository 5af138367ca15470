#pragma once

#include "chat/chat_template.h"

namespace lockstep::chat {

/// Learns what a template wants by rendering small conversations and seeing what comes through.
Dialect probe_dialect(const ChatTemplate& chat_template);

}  // namespace lockstep::chat
