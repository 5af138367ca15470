#include "chat/reply/reply_start.h"

#include <algorithm>

#include "base/error.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

using jinja::MarkedText;
using jinja::Origin;

enum class Block { unopened, open, closed };

bool ends_with_tag(const MarkedText& prompt, std::string_view tag) {
  const std::string_view text = trim_end(prompt.str());
  return text.ends_with(tag) &&
         prompt.origin(text.size() - tag.size(), text.size()) == Origin::trusted;
}

Block block_at_end(const MarkedText& prompt, const ReplyFormat& format) {
  if (ends_with_tag(prompt, format.reasoning->start)) return Block::open;
  // In gpt-oss one tag ends every kind of block, the user's turn too.
  const bool is_telling = std::ranges::count(format.content_ends, format.reasoning->end) == 0;
  return is_telling && ends_with_tag(prompt, format.reasoning->end) ? Block::closed
                                                                    : Block::unopened;
}

MarkedText write_prefill(const Message& message, const ReplyFormat& format, Block block) {
  MarkedText text;
  if (!message.reasoning_content.empty()) {
    if (block == Block::closed) {
      fail(ErrorKind::invalid_argument,
           "the assistant's last message has reasoning_content to continue, but {}",
           format.reasoning ? "thinking is off" : "the model does not think");
    }
    if (block == Block::unopened) text.append(format.reasoning->start, Origin::trusted);
    text.append(message.reasoning_content, Origin::caller);
    if (message.content.empty()) return text;
    text.append(format.reasoning->end, Origin::trusted);
    block = Block::closed;
  }
  if (block != Block::open && !message.content.empty() && !format.content_starts.empty()) {
    text.append(format.content_starts.front(), Origin::trusted);
  }
  text.append(message.content, Origin::caller);
  return text;
}

}  // namespace

ReplyStart start_reply(MarkedText& prompt, const ReplyFormat& format, bool skip_thinking,
                       const Message* prefill) {
  Block block = format.reasoning ? block_at_end(prompt, format) : Block::closed;
  if (skip_thinking && block != Block::closed) {
    if (block == Block::unopened) prompt.append(format.reasoning->start, Origin::trusted);
    prompt.append(format.reasoning->end, Origin::trusted);
    block = Block::closed;
  }
  ReplyStart start = {.is_past_thinking = block == Block::closed};
  if (block == Block::open) start.opening = format.reasoning->start;
  if (prefill != nullptr) start.prefill = write_prefill(*prefill, format, block);
  prompt.append(start.prefill);
  return start;
}

}  // namespace lockstep::chat
