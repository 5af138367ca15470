#include "grammar/lazy.h"

#include <algorithm>
#include <optional>
#include <variant>

#include "text/ecma_pattern.h"

namespace lockstep::grammar {
namespace {

struct Triggers {
  std::vector<Token> tokens;
  std::vector<std::variant<std::string, text::EcmaPattern>> texts;  // In the order given.
};

void add_word_trigger(const std::string& word, const tokenizer::Tokenizer& tokenizer,
                      std::span<const Token> preserved, Triggers& triggers) {
  if (word.empty()) fail(ErrorKind::invalid_argument, "a word in grammar_triggers is empty");
  const std::optional<Token> token = single_token(tokenizer, word);
  if (!token) {
    triggers.texts.emplace_back(word);
  } else if (std::ranges::binary_search(preserved, *token)) {
    triggers.tokens.push_back(*token);
  } else {
    fail(ErrorKind::invalid_argument,
         "the word '{}' in grammar_triggers is one token, so it must be in preserved_tokens", word);
  }
}

Triggers read_triggers(std::span<const GrammarTrigger> given, const tokenizer::Tokenizer& tokenizer,
                       std::span<const Token> preserved) {
  using Type = GrammarTrigger::Type;
  if (given.empty()) {
    fail(ErrorKind::invalid_argument, "grammar_lazy is true, but grammar_triggers is empty");
  }
  Triggers triggers;
  for (const auto& [type, value, token] : given) {
    if (type == Type::word) {
      add_word_trigger(value, tokenizer, preserved, triggers);
    } else if (type != Type::token) {
      const std::string source = type == Type::pattern ? value : "^(?:" + value + ")$";
      triggers.texts.emplace_back(text::EcmaPattern(source, "grammar_triggers"));
    } else if (token >= 0 && static_cast<std::size_t>(token) < tokenizer.size()) {
      triggers.tokens.push_back(token);
    } else {
      fail(ErrorKind::invalid_argument, "grammar_triggers has the token {}; expected 0 to {}",
           token, tokenizer.size() - 1);
    }
  }
  return triggers;
}

class LazyMatcher final : public Constraint {
 public:
  LazyMatcher(Matcher matcher, Triggers triggers)
      : matcher_(std::move(matcher)),
        triggers_(std::make_shared<const Triggers>(std::move(triggers))) {}

  std::unique_ptr<Constraint> clone() const override {
    return std::make_unique<LazyMatcher>(*this);
  }

  bool active() const override { return fired_; }

  void fill_mask(std::span<std::uint64_t> mask) const override {
    fired_ ? matcher_.fill_mask(mask) : std::fill(mask.begin(), mask.end(), ~std::uint64_t{0});
  }

  bool allows(Token token) const override { return !fired_ || matcher_.allows(token); }
  bool can_end() const override { return !fired_ || matcher_.can_end(); }

  std::string forced_bytes(std::size_t max_bytes) const override {
    return fired_ ? matcher_.forced_bytes(max_bytes) : "";
  }

  std::string likely_bytes(std::string_view recent_output, std::size_t max_bytes) const override {
    return fired_ ? matcher_.likely_bytes(recent_output, max_bytes) : "";
  }

  void accept(Token token) override {
    if (fired_) return matcher_.accept(token);
    const std::size_t old_size = text_.size();
    tokens_.push_back(token);
    text_ += matcher_.tokenizer().piece(token);
    try {
      if (const auto start = trigger_start(token, old_size)) fire(*start);
    } catch (const Error&) {
      tokens_.pop_back();
      text_.resize(old_size);
      throw;
    }
  }

 private:
  /// Where in text_ the grammar starts, if `token` has fired a trigger.
  std::optional<std::size_t> trigger_start(Token token, std::size_t old_size) const {
    if (std::ranges::find(triggers_->tokens, token) != triggers_->tokens.end()) return old_size;
    for (const auto& trigger : triggers_->texts) {
      if (const auto* word = std::get_if<std::string>(&trigger)) {
        const std::size_t at = text_.find(*word, old_size - std::min(old_size, word->size() - 1));
        if (at != std::string::npos) return at;
      } else if (const auto match = std::get<text::EcmaPattern>(trigger).search(text_)) {
        return match->first_group_begin;
      }
    }
    return std::nullopt;
  }

  void fire(std::size_t start) {
    if (!matcher_.feed(tokens_, start)) {
      fail(ErrorKind::invalid_argument, "the lazy grammar rejects '{:.100}', which triggered it",
           std::string_view(text_).substr(start));
    }
    fired_ = true;
    tokens_.clear();
    text_.clear();
  }

  Matcher matcher_;
  std::shared_ptr<const Triggers> triggers_;
  bool fired_ = false;
  std::vector<Token> tokens_;  // The output before a trigger,
  std::string text_;           // and its pieces.
};

}  // namespace

std::unique_ptr<Constraint> make_lazy(Matcher matcher, std::span<const GrammarTrigger> triggers,
                                      std::span<const Token> preserved) {
  Triggers read = read_triggers(triggers, matcher.tokenizer(), preserved);
  return std::make_unique<LazyMatcher>(std::move(matcher), std::move(read));
}

}  // namespace lockstep::grammar
