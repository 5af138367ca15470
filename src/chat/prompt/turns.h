// Rearranges a conversation's turns for a template that is strict about their order. No text is
// lost on the way.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/prompt/template_context.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// A role that the template lacks is folded into one that it has, and the turns get the order that
/// `dialect` asks for.
std::vector<Message> arrange_turns(std::span<const Message> messages, const Dialect& dialect);

/// Makes a user's turn of each run of results, together with the user's next words.
std::vector<Message> with_results_from_user(std::vector<Message> messages);

/// Appends a paragraph, with an empty line between the two if neither is empty.
void add_paragraph(std::string& text, std::string_view paragraph);

/// Appends the thinking, text and calls of `next` to `turn`.
void join_turns(Message& turn, const Message& next);

}  // namespace lockstep::chat
