// The end of a prompt, which is the start of the reply: a reasoning block that the template has
// opened or closed, and the assistant's unfinished message, which is called the prefill.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "chat/reply/format.h"
#include "jinja/template.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// The part of a reply that is already in the prompt, in the reply format's own spelling. The
/// grammar and the parser read it first.
struct ReplyStart {
  std::string opening;            ///< The template's: a reasoning tag, or the format's lead.
  jinja::MarkedText prefill;      ///< The assistant's unfinished message.
  bool is_past_thinking = false;  ///< The prompt has closed the block, or there can be none.

  bool is_empty() const { return opening.empty() && prefill.empty(); }
};

/// Takes the message that is to be continued, if any, off the end. Several are joined into one.
std::optional<Message> take_prefill(std::span<const Message>& messages, const ChatOptions& options);

/// Whether the template has ended the prompt with this tag, or with whitespace after it.
bool ends_with_tag(const jinja::MarkedText& prompt, std::string_view tag);

/// Completes a prompt that has no prefill. `skip_thinking` closes a reasoning block that the
/// template has left to the model.
ReplyStart start_reply(jinja::MarkedText& prompt, const ReplyFormat& format, bool skip_thinking);

/// Renders the conversation with one more turn, which is finished.
using RenderWithTurn = std::function<jinja::MarkedText(const Message& turn)>;

/// Makes the prompt, which has reached `start`, end inside `message`.
ReplyStart continue_reply(jinja::MarkedText& prompt, const ReplyFormat& format, ReplyStart start,
                          const Message& message, const RenderWithTurn& render);

}  // namespace lockstep::chat
