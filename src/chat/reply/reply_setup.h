#pragma once

#include "chat/prompt/formatter.h"
#include "chat/reply/reply_format.h"
#include "chat/reply/reply_start.h"

namespace lockstep::chat {

constexpr std::size_t kMaxTools = 1024;
constexpr std::size_t kMaxToolNameBytes = 256;

/// Refuses functions that could not be called or told apart, and a choice that cannot be met.
void check_tools(const ChatOptions& options);

/// Gives a prompt that has its text and tokens the syntax of its reply, and the parameters that
/// hold the model to it.
void set_up_reply(Prompt& prompt, ReplyFormat format, const ReplyStart& start,
                  const ChatOptions& options, const tokenizer::Tokenizer& tokenizer);

}  // namespace lockstep::chat
