// Turns a conversation into the tokens of a prompt, and works out how its reply will be read.
//
//   1. template_context.h writes the messages and tools as the template's variables, after
//      turns.h has put them in an order that the template takes.
//   2. tool_prompt.h puts into the messages whatever the template cannot show of tools.
//   3. chat_template.h renders them as MarkedText, which tells the caller's text from the
//      template's. Only the template's own text can become control tokens.
//   4. placeholders.h finds where the images and sounds have ended up. A template that knows of
//      them has had them as parts, from media_parts.h.
//   5. reply_start.h adds any prefill.
//   6. chat/reply/ gives the grammar and the syntax of the reply, in the format that chat/style/
//      has found in the template.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/prompt/placeholders.h"
#include "chat/reply/layout.h"
#include "chat/reply/parser.h"
#include "lockstep/chat.h"
#include "lockstep/params.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::chat {

/// A conversation, ready for the engine.
struct Prompt {
  std::string text;           ///< With kMediaMarker for each attachment.
  std::vector<Token> tokens;  ///< Complete but for `media`: nothing is to be added around them.

  /// The caller's, with what the chat implies: the grammar, preserved tokens,
  /// reasoning tags and generation prompt.
  Params params;

  std::int64_t template_time = 0;  ///< What the template's clock read.

  ReplyLayout layout;
  ReplySyntax syntax;  ///< Made from `layout`. Make a ReplyParser from it for each choice.

  std::vector<Attachment> media;  ///< Their offsets count `tokens`.
};

/// Turns conversations into prompts for one model. Copies are cheap, and any threads
/// may share one.
class Formatter {
 public:
  /// Uses `source` if given, or else the model's own templates, or else a plain fallback, of which
  /// each prepare() warns. A template that does not parse is an error.
  explicit Formatter(tokenizer::Tokenizer tokenizer, std::optional<std::string_view> source = {});

  /// A grammar, schema, regex or choices in `params` constrains the content alone. `budget`, if
  /// given, refuses a prompt that is far too long before all of it is tokenized. With a
  /// `tenant`, passages that it has sent before are not tokenized again.
  Prompt prepare(std::span<const Message> messages, ChatOptions options, Params params = {},
                 tokenizer::TokenBudget* budget = nullptr,
                 std::optional<std::string_view> tenant = {},
                 const WordingOf& wording_of = {}) const;

  /// The template for ordinary chat.
  const std::string& source() const;
  bool is_fallback() const;
  /// Whether that template has a place for thinking. Tags in the vocabulary alone do not count.
  bool thinks() const;

  /// The name of the reply format that was recognised from the template.
  const std::string& reply_format() const;

  /// Forgets the passages and tools of earlier prompts, and returns about their bytes.
  std::size_t release_memory() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep::chat
