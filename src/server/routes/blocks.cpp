#include "server/routes/blocks.h"

#include <utility>

namespace lockstep::server {

void BlockWriter::add(const ReplyDelta& delta) {
  // The end of the open call comes before any text that arrives with it.
  for (const ToolCallDelta& call : delta.tool_calls) {
    if (call.id.empty()) grow(call.arguments);
  }
  add_text(Block::Kind::reasoning, delta.reasoning_content);
  add_text(Block::Kind::text, delta.content);
  for (const ToolCallDelta& call : delta.tool_calls) {
    if (call.id.empty()) continue;
    open_block({.kind = Block::Kind::call, .call_id = call.id, .name = call.name});
    grow(call.arguments);
  }
}

void BlockWriter::close_block() {
  if (std::exchange(is_open_, false)) closed(blocks_.back());
}

void BlockWriter::add_text(Block::Kind kind, const std::string& text) {
  if (text.empty()) return;
  if (!is_open_ || blocks_.back().kind != kind) open_block({.kind = kind});
  grow(text);
}

void BlockWriter::open_block(Block block) {
  close_block();
  is_open_ = true;
  opened(blocks_.emplace_back(std::move(block)));
}

void BlockWriter::grow(const std::string& text) {
  if (text.empty()) return;
  blocks_.back().text += text;
  grew(blocks_.back(), text);
}

}  // namespace lockstep::server
