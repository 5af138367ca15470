#pragma once

#include <span>
#include <string>

#include "chat/reply/markup_tokens.h"
#include "chat/reply/reply_format.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// What one reply may hold. Its grammar and its parser are both made from this.
struct ReplyPlan {
  ReplyFormat format;  ///< Without reasoning tags if the prompt has already closed the block.
  MarkupTokens tokens;

  std::span<const Tool> tools;  ///< All that the model is shown.
  ToolChoice choice = ToolChoice::automatic;
  std::string tool_name;
  bool parallel = true;

  bool constrains_content = false;  ///< The request has a grammar, schema, regex or choices.

  bool may_call() const { return !tools.empty() && choice != ToolChoice::none; }
};

}  // namespace lockstep::chat
