#include "sampling/history.h"

#include <algorithm>
#include <cassert>

namespace lockstep::sampling {

History::Block::~Block() {
  // A long chain would otherwise be destroyed by a recursion as deep.
  while (older.use_count() == 1) older = std::shared_ptr<Block>(older->older);
}

void History::push(Token token) {
  ring_[size_++ % kBlock] = token;
  if (reach_ == Reach::everything && size_ % kBlock == 0) {
    auto block = std::make_shared<Block>();
    block->tokens = ring_;
    block->older = std::move(full_);
    full_ = std::move(block);
  }
}

std::span<const Token> History::window(std::span<const Token> prompt, std::size_t count,
                                       std::vector<Token>& storage) const {
  assert(reach_ == Reach::everything || count <= kBlock);
  count = std::min(count, prompt.size() + size_);
  if (storage.size() < count) storage.resize(2 * count);
  std::size_t missing = count;
  const auto prepend = [&](std::span<const Token> tokens) {
    const std::size_t taken = std::min(missing, tokens.size());
    missing -= taken;
    std::copy(tokens.end() - taken, tokens.end(), storage.begin() + missing);
  };
  prepend(std::span(ring_).first(size_ % kBlock));
  if (reach_ == Reach::one_block && size_ >= kBlock)
    prepend(std::span(ring_).subspan(size_ % kBlock));
  for (const Block* block = full_.get(); block != nullptr && missing > 0;
       block = block->older.get()) {
    prepend(block->tokens);
  }
  prepend(prompt);
  return std::span(storage).first(count);
}

}  // namespace lockstep::sampling
