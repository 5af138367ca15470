#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/token.h"

namespace lockstep::sampling {

/// The generated tokens. The newest lie in the object itself and the rest in blocks that copies
/// share, so a copy takes constant time.
class History {
 public:
  static constexpr std::size_t kBlock = 64;

  enum class Reach {
    one_block,  ///< No window is longer than kBlock. Nothing is ever allocated.
    everything,
  };

  explicit History(Reach reach) : reach_(reach) {}

  void push(Token token);

  /// The last `count` tokens, or all there are, of `prompt` followed by these; oldest first.
  std::span<const Token> window(std::span<const Token> prompt, std::size_t count,
                                std::vector<Token>& storage) const;

 private:
  struct Block {
    ~Block();
    std::array<Token, kBlock> tokens{};
    std::shared_ptr<Block> older;
  };

  Reach reach_;
  std::size_t size_ = 0;
  std::array<Token, kBlock> ring_{};  // Token i is at i % kBlock.
  std::shared_ptr<Block> full_;       // Every whole block, newest first.
};

}  // namespace lockstep::sampling
