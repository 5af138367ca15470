// Tools for any chat template, including one that was written without them.

#pragma once

#include "chat/prompt/chat_template.h"
#include "chat/reply/format.h"

namespace lockstep::chat {

/// Renders a conversation. Whatever the template cannot show of the tools, the calls and their
/// results is written into the messages, in the format that the reply will be read in. `messages`
/// takes the place of `input.messages`, which saves a copy of a long conversation.
MarkedText render_with_tools(const ChatTemplate& chat_template, const ReplyFormat& format,
                             std::vector<Message> messages, TemplateInput input);

}  // namespace lockstep::chat
