// Checks a request and turns it into choices that the step loop can run.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/adapters.h"
#include "engine/loop/choice.h"
#include "grammar/compiler.h"
#include "lockstep/error.h"
#include "lockstep/request.h"
#include "model/media.h"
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

/// Trims a prompt that would fill `params.n_ctx`, and returns whether it did. It removes a multiple
/// of a fixed size after the first `n_keep` tokens, so that the next turns of a chat keep the same
/// start. Without `trim_prompt` or `ctx_shift`, or with media, such a prompt is an error, whose
/// message calls it `name`.
bool fit_prompt(std::vector<Token>& prompt, const Params& params, std::string_view name);

/// How to run a pinned request. None of it changes a token.
struct Submission {
  /// For each choice, the output of an earlier run of this request. While the output repeats it,
  /// it is the draft, as long as a step allows and whatever `params.draft` says.
  std::vector<std::vector<Token>> known_tokens;
  /// The images and sounds whose tokens the prompt holds, decoded and in order.
  std::vector<std::shared_ptr<const model::MediaChunk>> media;
  /// Requests of different tenants share no cached state and no draft history. It may be a secret.
  std::string tenant;
  /// The prompt asks a question, and does not just return a tool's result. See PrefixCache::Entry.
  bool is_question = false;
};

using Choices = std::vector<std::unique_ptr<Choice>>;

/// Admission touches no model state, so many threads may use it at once, and a grammar that is slow
/// to compile delays only its own request.
class Admission {
 public:
  Admission(const model::Capabilities& caps, tokenizer::Tokenizer tokenizer, Adapters adapters = {})
      : caps_(caps),
        tokenizer_(std::move(tokenizer)),
        grammars_(tokenizer_),
        adapters_(std::move(adapters)) {}

  /// The parameters must have been through pin().
  Choices admit(PinnedRequest request, Submission submission) const;

  /// Validates `params`, and fixes the seed, the context size and the adapters' scales.
  void pin(Params& params) const;
  sampling::Sampler make_sampler(const Params& pinned, std::span<const Token> prompt,
                                 std::string_view tenant = {}) const;
  /// Throws if a token is outside the vocabulary. The message calls the list `name`.
  void check_tokens(std::span<const Token> tokens, std::string_view name) const;
  /// The same, but lets media tokens pass.
  void check_text_tokens(std::span<const Token> tokens, std::string_view name) const;

  const model::Capabilities& caps() const { return caps_; }
  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }
  grammar::Compiler& grammars() { return grammars_; }
  const Adapters& adapters() const { return adapters_; }

 private:
  void check_token(Token token, std::ptrdiff_t position, std::string_view name) const;
  std::vector<Token> negative_prompt(const Params& params) const;

  model::Capabilities caps_;
  tokenizer::Tokenizer tokenizer_;
  grammar::Compiler grammars_;
  Adapters adapters_;
};

}  // namespace lockstep::engine
