#include "engine/loop/context_window.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::engine {
namespace {

constexpr int kMinUnprotectedTokens = 4;

int protected_tokens(const Params& params, std::size_t prompt_length) {
  const int limit = params.n_ctx - kMinUnprotectedTokens;
  if (limit < 0) {
    fail(ErrorKind::invalid_argument, "trimming and shifting need a context of {} tokens, not {}",
         kMinUnprotectedTokens, *params.n_ctx);
  }
  const std::size_t wanted = params.n_keep < 0 ? prompt_length : *params.n_keep;
  return static_cast<int>(std::min<std::size_t>(wanted, limit));
}

}  // namespace

PromptTooLong::PromptTooLong(std::string_view name, std::size_t prompt_tokens, int capacity,
                             Count count)
    : Error(
          ErrorKind::limit_exceeded,
          fmt::format("{} has {}{} tokens, but the context holds {}, and the answer needs at least "
                      "one of them; shorten it, raise the context size (-c), or let a text be "
                      "trimmed (trim_prompt, --trim-prompt)",
                      name, count == Count::at_least ? "at least " : "", prompt_tokens, capacity)),
      tokens(prompt_tokens),
      context_length(capacity) {}

tokenizer::TokenBudget prompt_budget(const Params& params, std::string_view name) {
  // Trimming keeps the end of a prompt, and where it cuts depends on the exact length.
  if (params.trim_prompt || params.ctx_shift) return {};
  const int capacity = params.n_ctx;
  return tokenizer::TokenBudget::refusing(capacity, [name, capacity](std::size_t least_tokens) {
    throw PromptTooLong(name, least_tokens, capacity, PromptTooLong::Count::at_least);
  });
}

bool fit_prompt(std::vector<Token>& prompt, const Params& params, std::string_view name) {
  const std::ptrdiff_t length = std::ssize(prompt);
  if (length < params.n_ctx) return false;
  if ((!params.trim_prompt && !params.ctx_shift) || std::ranges::any_of(prompt, is_media)) {
    throw PromptTooLong(name, length, params.n_ctx);
  }
  const int keep = protected_tokens(params, prompt.size());
  const int block = (params.n_ctx - keep) / 2;
  const std::ptrdiff_t removed = (length - keep - block) / block * block;
  prompt.erase(prompt.begin() + keep, prompt.begin() + keep + removed);
  return true;
}

ContextWindow::ContextWindow(std::vector<Token> prompt, const Params& params)
    : prompt_(std::make_shared<const std::vector<Token>>(std::move(prompt))),
      capacity_(params.n_ctx) {
  if (!params.ctx_shift || std::ranges::any_of(*prompt_, is_media)) return;
  protected_ = protected_tokens(params, prompt_->size()) + 1;
  const int movable = capacity_ - 1 - protected_;  // the newest token has yet to be evaluated
  if (params.n_discard > movable) {
    fail(ErrorKind::invalid_argument,
         "n_discard is {}; with this n_keep and a context of {} tokens it can be at most {}",
         *params.n_discard, capacity_, movable);
  }
  shift_ = params.n_discard > 0 ? *params.n_discard : movable / 2;
}

int ContextWindow::push(Token token) {
  if (tokens_.empty()) {
    tokens_.reserve(prompt_->size() + reserved_);
    tokens_.assign(prompt_->begin(), prompt_->end());
  }
  tokens_.push_back(token);
  if (room() > 0 || shift_ == 0) return size() - 1;
  const auto first = tokens_.begin() + protected_;
  removed_.insert(removed_.end(), first, first + shift_);
  tokens_.erase(first, first + shift_);
  return protected_;
}

int ContextWindow::pop() {
  const bool caused_shift = shifted() && room() == shift_;
  tokens_.pop_back();
  if (!caused_shift) return size();
  tokens_.insert(tokens_.begin() + protected_, removed_.end() - shift_, removed_.end());
  removed_.resize(removed_.size() - shift_);
  return protected_;
}

}  // namespace lockstep::engine
