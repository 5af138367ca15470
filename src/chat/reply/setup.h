// How a chat's reply is held to a format, and then taken apart into content, reasoning and tool
// calls. The modules of this folder work in this order:
//
// 1. format.h describes a model's markup as data, and known_formats.h has the built-in formats.
// 2. writer.h writes calls as the model would, for a prompt whose template cannot.
// 3. set_up_reply() makes the request's ReplyPlan (plan.h), and grammar.h the GBNF that holds the
//    model to the format.
// 4. layout.h keeps all that parsing depends on as plain data, which a saved result stores.
// 5. graph.h compiles a layout into a graph of tags.
// 6. parser.h walks that graph over the streamed output, and arguments.h rewrites a call as JSON.
#pragma once

#include "chat/prompt/formatter.h"
#include "chat/prompt/reply_start.h"
#include "chat/reply/format.h"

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
