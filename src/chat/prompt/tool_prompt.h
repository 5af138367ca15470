// Tools for any chat template, including one that was written without them.

#pragma once

#include "chat/prompt/chat_template.h"
#include "chat/reply/format.h"

namespace lockstep::chat {

/// Renders a conversation. Whatever the template cannot show of the tools, the calls and their
/// results is written into the messages, in the format that the reply will be read in.
///
/// If the template refuses the conversation, it is offered it again in plainer forms, since an
/// agent's user can change neither its history nor its tools. If it refuses those too, the error is
/// the first one.
MarkedText render_with_tools(const ChatTemplate& chat_template, const ReplyFormat& format,
                             const TemplateInput& input);

}  // namespace lockstep::chat
