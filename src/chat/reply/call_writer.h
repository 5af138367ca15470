#pragma once

#include <span>

#include "chat/reply/reply_format.h"
#include "jinja/marked_text.h"

namespace lockstep::chat {

/// Calls as a model of this format would write them. Only the markup is trusted.
jinja::MarkedText write_calls(const ReplyFormat& format, std::span<const ToolCall> calls);

}  // namespace lockstep::chat
