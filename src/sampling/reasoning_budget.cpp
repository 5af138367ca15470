#include "sampling/reasoning_budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace lockstep::sampling {
namespace {

std::vector<Token> encode_tag(const tokenizer::Tokenizer& tokenizer, std::string_view tag) {
  std::vector<Token> tokens = tokenizer.encode(tag, {.add_special = false});
  if (tokens.size() > ReasoningBudget::kMaxTagTokens) {
    fail(ErrorKind::limit_exceeded, "the reasoning tag \"{:.80}\" has {} tokens; the limit is {}",
         tag, tokens.size(), ReasoningBudget::kMaxTagTokens);
  }
  return tokens;
}

}  // namespace

ReasoningBudget::ReasoningBudget(const Params& params, const tokenizer::Tokenizer& tokenizer) {
  auto tags = std::make_shared<Tags>();
  tags->budget = params.reasoning_budget_tokens;
  tags->start = encode_tag(tokenizer, *params.reasoning_budget_start_tag);
  for (const std::string& tag : *params.reasoning_budget_end_tags) {
    if (tag.empty()) continue;
    if (tags->ends.empty()) {
      tags->closing =
          tokenizer.encode(*params.reasoning_budget_message + tag, {.add_special = false});
    }
    tags->ends.push_back(encode_tag(tokenizer, tag));
  }
  if (tags->start.empty() || tags->ends.empty()) {
    if (tags->budget >= 0) {
      notify(LogLevel::warning,
             "reasoning_budget_tokens has no effect without both a start and an end tag");
    }
    return;
  }
  tags_ = std::move(tags);

  // The generation prompt only decides whether a block is open; it spends no budget.
  enter(State::closed);
  for (const Token token : tokenizer.encode(*params.generation_prompt, {.add_special = false})) {
    remember(token);
    if (open() ? !completed_end_tag().empty() : just_saw(tags_->start)) {
      enter(open() ? State::closed : State::counting);
    }
  }
  remaining_ = tags_->budget;
  if (remaining_ == 0) end_now();
}

std::span<const Token> ReasoningBudget::forced() const {
  if (state_ != State::forcing) return {};
  return std::span(tags_->closing).subspan(forced_count_);
}

std::span<const Token> ReasoningBudget::accept(Token token, std::string_view piece) {
  if (!tags_) return {};
  // The last four bytes decide whether a character is unfinished, and are too few to allocate for.
  std::string unused;
  gate_.push(piece.substr(piece.size() - std::min<std::size_t>(piece.size(), 4)), unused);
  remember(token);
  if (state_ == State::closed) {
    if (just_saw(tags_->start)) open_block();
    return {};
  }
  if (state_ == State::forcing) {
    // Another token than the forced one means that the constraint has overruled the budget.
    const bool obeyed = token == tags_->closing[forced_count_++];
    if (obeyed && forced_count_ < tags_->closing.size()) return {};
    enter(State::closed);
    return obeyed ? std::span(tags_->ends.front()) : std::span<const Token>();
  }
  if (const std::span<const Token> end_tag = completed_end_tag(); !end_tag.empty()) {
    enter(State::closed);
    return end_tag;
  }
  if (remaining_ > 0) --remaining_;
  if (remaining_ == 0) state_ = gate_.holding() ? State::waiting : State::forcing;
  return {};
}

bool ReasoningBudget::end_now() {
  if (state_ != State::counting) return false;
  state_ = State::forcing;
  return true;
}

void ReasoningBudget::remember(Token token) {
  std::copy(recent_.begin() + 1, recent_.end(), recent_.begin());
  recent_.back() = token;
}

bool ReasoningBudget::just_saw(std::span<const Token> tag) const {
  return std::equal(tag.rbegin(), tag.rend(), recent_.rbegin());
}

std::span<const Token> ReasoningBudget::completed_end_tag() const {
  for (const std::vector<Token>& tag : tags_->ends) {
    if (just_saw(tag)) return tag;
  }
  return {};
}

void ReasoningBudget::open_block() {
  remaining_ = tags_->budget;
  enter(remaining_ == 0 ? State::forcing : State::counting);
}

void ReasoningBudget::enter(State state) {
  state_ = state;
  forced_count_ = 0;
  recent_.fill(-1);
}

}  // namespace lockstep::sampling
