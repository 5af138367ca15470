#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sampling/sampler.h"

namespace lockstep::engine {

/// A sampler that follows the tokens of a branch, forwards and back.
class BranchSampler {
 public:
  /// `sampler` has the branch's first `start` tokens as its prompt.
  BranchSampler(const sampling::Sampler& sampler, std::size_t start)
      : first_(sampler), current_(sampler), start_(start) {}

  std::size_t start() const { return start_; }
  void reserve(std::size_t tokens) { accepted_.reserve(tokens); }
  void set_choice(int index);

  Token sample(std::span<const float> logits, sampling::Workspace& workspace);
  /// Throws unless it would accept all of `tokens`.
  void check(std::span<const Token> tokens) const;
  void accept(Token token);
  /// Goes back to when the branch had `length` tokens, at least start().
  void rewind(std::size_t length);

 private:
  sampling::Sampler first_;
  sampling::Sampler current_;
  std::size_t start_;
  std::vector<sampling::Pick> accepted_;
  std::optional<sampling::Pick> drawn_;  // mirostat and adaptive-p learn from it if it is decoded
};

}  // namespace lockstep::engine
