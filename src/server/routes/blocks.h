#pragma once

#include <string>
#include <vector>

#include "lockstep/chat.h"

namespace lockstep::server {

/// A stretch of a reply that is all of one kind.
struct Block {
  enum class Kind { reasoning, text, call };

  Kind kind = Kind::text;
  std::string text;  // of a call, its arguments
  std::string call_id;
  std::string name;
};

/// Cuts a reply into blocks that open, grow and close one after another, as Anthropic's content
/// blocks and the Responses API's output items do.
class BlockWriter {
 public:
  virtual ~BlockWriter() = default;

 protected:
  void add(const ReplyDelta& delta);
  void close_block();
  const std::vector<Block>& blocks() const { return blocks_; }

  // Each is about the last of blocks().
  virtual void opened(const Block& block) = 0;
  virtual void grew(const Block& block, const std::string& text) = 0;
  virtual void closed(const Block& block) = 0;

 private:
  void add_text(Block::Kind kind, const std::string& text);
  void open_block(Block block);
  void grow(const std::string& text);

  std::vector<Block> blocks_;
  bool is_open_ = false;
};

}  // namespace lockstep::server
