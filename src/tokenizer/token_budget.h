// Stops the encoding of a text that is far longer than its reader can take, so that refusing or
// cutting such a text costs little time and memory.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <utility>

namespace lockstep::tokenizer {

/// Counts the tokens of one prompt, over as many calls to the tokenizer as it has parts.
///
/// The caller still compares the finished tokens with its limit. A budget steps in only when the
/// rest of the text cannot change the outcome.
class TokenBudget {
 public:
  /// A prompt of up to this many bytes is encoded to its end, so that its error has an exact count.
  static constexpr std::size_t kExactlyCountedBytes = std::size_t{1} << 20;

  /// Throws the caller's error for a prompt that has at least this many tokens.
  using Refuse = std::function<void(std::size_t least_tokens)>;

  /// The encoder catches this, and returns the tokens that it has so far.
  struct Spent : std::exception {};

  /// No limit.
  TokenBudget() = default;

  /// Calls `refuse` once the prompt is past kExactlyCountedBytes and past twice `limit` tokens.
  static TokenBudget refusing(std::size_t limit, Refuse refuse) {
    return {limit, std::move(refuse)};
  }

  /// Ends the encoding after the word that passes `limit` tokens. The tokens up to there are those
  /// that the whole text starts with.
  static TokenBudget truncating(std::size_t limit) { return {limit, nullptr}; }

  /// Counts a part of the text that has been encoded.
  void spend(std::size_t bytes, std::size_t tokens) {
    bytes_ += bytes;
    tokens_ += tokens;
    if (is_spent()) throw Spent();
    foresee(0, 0);
  }

  /// Whether a truncating budget has ended the encoding.
  bool is_spent() const { return truncates_ && tokens_ > limit_; }

  /// Whether the prompt, with this many more bytes, could be refused before it is all encoded.
  bool may_refuse(std::size_t bytes) const {
    return refuse_ && bytes_ + bytes > kExactlyCountedBytes;
  }

  /// Refuses, if need be, a part that is still to be encoded and has at least this many tokens.
  void foresee(std::size_t bytes, std::size_t least_tokens) const {
    if (may_refuse(bytes) && tokens_ + least_tokens > 2 * limit_) refuse_(tokens_ + least_tokens);
  }

 private:
  TokenBudget(std::size_t limit, Refuse refuse)
      : limit_(limit), refuse_(std::move(refuse)), truncates_(!refuse_) {}

  std::size_t limit_ = 0;
  Refuse refuse_;
  bool truncates_ = false;
  std::size_t bytes_ = 0;
  std::size_t tokens_ = 0;
};

}  // namespace lockstep::tokenizer
