// Writes the parts of a reply that are put into the prompt: the start of the reply, and earlier
// calls.
#pragma once

#include <span>
#include <string>

#include "chat/reply/format.h"
#include "jinja/template.h"

namespace lockstep::chat {

/// The part of a reply that is already in the prompt. The grammar and the parser read it first.
struct ReplyStart {
  std::string opening;            ///< The tag of a reasoning block that the template has opened.
  jinja::MarkedText prefill;      ///< The assistant's unfinished message.
  bool is_past_thinking = false;  ///< The prompt has closed the block, or there can be none.

  bool is_empty() const { return opening.empty() && prefill.empty(); }
};

/// Completes a rendered prompt. `skip_thinking` closes a reasoning block that the template has left
/// to the model. `prefill` may be null.
ReplyStart start_reply(jinja::MarkedText& prompt, const ReplyFormat& format, bool skip_thinking,
                       const Message* prefill);

/// Calls as a model of this format would write them. Only the markup is trusted.
jinja::MarkedText write_calls(const ReplyFormat& format, std::span<const ToolCall> calls);

}  // namespace lockstep::chat
