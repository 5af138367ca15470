// Finds out how a model replies, from its chat template alone.
//
// 1. samples.h has the template render small turns, in which every word of ours can be found again.
// 2. A built-in format is taken if the template shows one of its signs, and its parser reads the
//    sample calls back.
// 3. Otherwise derive.h writes a description from the samples, which must pass the same test.
#pragma once

#include "base/json.h"
#include "chat/prompt/chat_template.h"
#include "chat/reply/format.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::chat {

struct ReplyStyle {
  ReplyFormat format;
  bool thinks = false;  ///< The template itself has the reasoning tags.
  /// The template writes calls in a way that no description fits, so the format is the generic one.
  bool replaces_own_format = false;
};

/// `variables` may be null. Some templates have one that chooses among formats.
ReplyStyle find_reply_style(const ChatTemplate& chat, const tokenizer::Tokenizer& tokenizer,
                            const Json* variables = nullptr);

}  // namespace lockstep::chat
