// Tracks reasoning blocks, and forces the closing message when a block has spent its token budget.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/params.h"
#include "text/utf8_gate.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

/// A small copyable value.
class ReasoningBudget {
 public:
  static constexpr std::size_t kMaxTagTokens = 32;

  /// Without both tags no block ever opens.
  ReasoningBudget(const Params& params, const tokenizer::Tokenizer& tokenizer);

  bool open() const { return state_ != State::closed; }

  /// The rest of the closing message and end tag, while they are being forced.
  std::span<const Token> forced() const;

  /// Returns the end tag that the token completes, if any.
  std::span<const Token> accept(Token token, std::string_view piece);

  /// Starts to force the closing message if a block is being counted, and returns whether it did.
  bool end_now();

 private:
  enum class State : std::uint8_t { closed, counting, waiting, forcing };

  struct Tags {
    std::vector<Token> start;
    std::vector<std::vector<Token>> ends;
    std::vector<Token> closing;  // the message and the first end tag, tokenised together
    int budget = -1;
  };

  void remember(Token token);
  bool just_saw(std::span<const Token> tag) const;
  std::span<const Token> completed_end_tag() const;
  void open_block();
  void enter(State state);

  std::shared_ptr<const Tags> tags_;
  State state_ = State::closed;
  int remaining_ = 0;
  std::size_t forced_count_ = 0;
  text::Utf8Gate gate_;
  // The newest last. It is cleared when a block opens or closes, so that no token serves two tags.
  std::array<Token, kMaxTagTokens> recent_{};
};

}  // namespace lockstep::sampling
