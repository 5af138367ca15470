// Writes calls in a reply format, for a prompt whose template cannot show them.
#pragma once

#include <span>

#include "chat/reply/format.h"
#include "jinja/template.h"

namespace lockstep::chat {

/// Calls as a model of this format would write them. Only the markup is trusted.
jinja::MarkedText write_calls(const ReplyFormat& format, std::span<const ToolCall> calls);

}  // namespace lockstep::chat
