#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/params.h"
#include "tokenizer/token_budget.h"

namespace lockstep::engine {

/// A limit_exceeded error that keeps its two sizes, which a server reports as fields.
struct PromptTooLong : Error {
  /// A prompt far past the context is not tokenized to its end, so its count is a lower bound.
  enum class Count { exact, at_least };

  PromptTooLong(std::string_view name, std::size_t prompt_tokens, int capacity,
                Count count = Count::exact);

  std::size_t tokens;
  int context_length;
};

/// Makes the tokenizer throw PromptTooLong early for a text that fit_prompt() would refuse. `name`
/// must outlive the budget.
tokenizer::TokenBudget prompt_budget(const Params& params, std::string_view name);

/// Cuts a prompt that would fill `params.n_ctx`, in whole blocks after its first `n_keep` tokens,
/// so that the next turns of a chat keep the same start. Without `trim_prompt` or `ctx_shift`, or
/// with media, such a prompt is an error, in which `name` stands for it. Returns whether it cut.
bool fit_prompt(std::vector<Token>& prompt, const Params& params, std::string_view name);

/// The tokens that the model sees. They depend on the prompt and the output alone, so a shift comes
/// at the same token however that was reached, and taking a token back undoes its shift. A context
/// with media never shifts.
///
/// Copies share the prompt until their first push(), so a request's waiting choices cost little.
class ContextWindow {
 public:
  /// `prompt` is shorter than `params.n_ctx`.
  ContextWindow(std::vector<Token> prompt, const Params& params);

  std::span<const Token> tokens() const { return tokens_.empty() ? *prompt_ : tokens_; }
  /// The same memory in every copy. The tokens start with it unless they have shifted.
  std::span<const Token> prompt() const { return *prompt_; }
  /// Whether the tokens are the prompt and no more.
  bool at_prompt() const { return !shifted() && tokens().size() == prompt_->size(); }
  int size() const { return static_cast<int>(tokens().size()); }
  /// How many tokens can be pushed until the context is full or shifts.
  int room() const { return capacity_ - size(); }
  bool shifted() const { return !removed_.empty(); }

  /// Has the first push() make room for this many tokens.
  void reserve(std::size_t more) { reserved_ = more; }

  /// Both return how many leading tokens have stayed where they were.
  int push(Token token);
  int pop();

 private:
  std::shared_ptr<const std::vector<Token>> prompt_;
  std::vector<Token> tokens_;  // empty until the first push()
  std::vector<Token> removed_;
  std::size_t reserved_ = 0;
  int capacity_;
  int protected_ = 0;
  int shift_ = 0;  // tokens that a shift removes; 0 if the request allows none
};

}  // namespace lockstep::engine
