// The variables that a request gives its template, beside the messages and the tools.
#pragma once

#include "base/json.h"
#include "chat/prompt/chat_template.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// The caller's own, with the thinking switch and the effort as this template wants them. Also lets
/// the caller's variables give `options` its thinking switch.
Json template_variables(ChatOptions& options, const ChatTemplate& chat);

/// Whether the variables hold more than those two.
bool has_own_variables(const Json& variables);

}  // namespace lockstep::chat
