#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/loop/choice.h"
#include "engine/request.h"
#include "grammar/compiler.h"

namespace lockstep::engine {

using Choices = std::vector<std::unique_ptr<Choice>>;

/// Turns requests into choices that are ready to run, or says what is wrong with them. It touches
/// no state, so any threads may use it at once and a slow grammar delays only its own request.
class Admission {
 public:
  Admission(const model::Capabilities& caps, tokenizer::Tokenizer tokenizer)
      : caps_(caps), tokenizer_(std::move(tokenizer)), grammars_(tokenizer_) {}

  Choices admit(Request request) const;

  /// Validates `params`, and fixes the seed and the context size.
  void pin(Params& params) const;
  sampling::Sampler make_sampler(const Params& pinned, std::span<const Token> prompt) const;
  /// `name` stands for the tokens in the message.
  void check_tokens(std::span<const Token> tokens, std::string_view name) const;
  /// The same, but lets media tokens pass.
  void check_text_tokens(std::span<const Token> tokens, std::string_view name) const;

  const model::Capabilities& caps() const { return caps_; }
  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }
  grammar::Compiler& grammars() { return grammars_; }

 private:
  void check_token(Token token, std::ptrdiff_t position, std::string_view name) const;
  std::vector<Token> negative_prompt(const Params& params) const;

  model::Capabilities caps_;
  tokenizer::Tokenizer tokenizer_;
  grammar::Compiler grammars_;
};

}  // namespace lockstep::engine
