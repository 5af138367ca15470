#include "grammar/compiler.h"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <variant>

#include "grammar/cache.h"
#include "grammar/compose.h"
#include "grammar/gbnf/reader.h"
#include "grammar/gbnf/writer.h"
#include "grammar/lark/syntax.h"
#include "grammar/lexer/pattern.h"
#include "grammar/parser/matcher.h"
#include "grammar/rules.h"
#include "grammar/schema/loosen.h"
#include "grammar/schema/schema.h"
#include "text/pattern.h"

namespace lockstep::grammar {

namespace {

/// Leaves the output free until a trigger fires, and holds it to `matcher` from the trigger on.
/// `preserved` is ascending.
std::unique_ptr<Constraint> make_lazy(Matcher matcher, std::span<const GrammarTrigger> triggers,
                                      std::span<const Token> preserved);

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

std::unique_ptr<Constraint> make_lazy(Matcher matcher, std::span<const GrammarTrigger> triggers,
                                      std::span<const Token> preserved) {
  Triggers read = read_triggers(triggers, matcher.tokenizer(), preserved);
  return std::make_unique<LazyMatcher>(std::move(matcher), std::move(read));
}

/// A grammar as a caller wrote it.
struct Source {
  std::string_view notation;  ///< For messages.
  std::string_view text;
  std::string option;  ///< Whatever else decides the meaning of the text.
  std::function<NodeId(Rules&)> read;
  std::function<void()> explain;  ///< See compile_rules().
};

std::unique_ptr<Grammar> build_grammar(const Source& source) {
  return compile_rules(source.notation, source.text.size(), source.read, source.explain);
}

std::string options_key(const SchemaOptions& options) {
  return fmt::format("{} {} {} ", options.max_whitespace, options.max_digits,
                     options.additional_properties);
}

Source schema_source(std::string_view json, const SchemaOptions& options) {
  return {
      "schema", json, options_key(options),
      [=](Rules& rules) { return add_schema(parse_json(json, "the schema"), {options}, rules); },
      [=] { reject_unsatisfiable(parse_json(json, "the schema"), false); }};
}

Source regex_source(std::string_view pattern) {
  return {"regex", pattern, "", [=](Rules& rules) {
            Speller& speller = rules.speller(Quoting::raw);
            return rules.lexeme(compile_pattern(pattern, Anchoring::whole, speller));
          }};
}

std::vector<Token> preserved_tokens(const Params& params, const tokenizer::Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const std::string& text : *params.preserved_tokens) {
    if (const auto token = single_token(tokenizer, text)) tokens.push_back(*token);
  }
  sort_unique(tokens);
  return tokens;
}

bool is_prefilled(const Params& params) {
  return !params.grammar->empty() && *params.grammar_type != GrammarType::user;
}

void prefill(Matcher& matcher, const std::string& generation_prompt) {
  std::string_view rest = generation_prompt;
  for (const Token token : matcher.tokenizer().encode(rest, {.add_special = false})) {
    // Some tokenizers put a space before a text, and after each control token.
    const std::string_view piece = matcher.tokenizer().piece(token);
    const std::size_t added = piece.starts_with(' ') && !rest.starts_with(piece) ? 1 : 0;
    if (!matcher.feed({&token, 1}, added)) {
      fail(ErrorKind::invalid_argument, "the grammar rejects generation_prompt at '{:.100}'", rest);
    }
    rest.remove_prefix(std::min(rest.size(), piece.size() - added));
  }
}

}  // namespace

class Compiler::Impl {
 public:
  Impl(const tokenizer::Tokenizer& tokenizer, const CompilerOptions& options)
      : cache_(tokenizer, options) {}

  const tokenizer::Tokenizer& tokenizer() const { return cache_.tokenizer(); }
  std::size_t release_memory() { return cache_.release_memory(); }

  std::shared_ptr<CompiledGrammar> compile(const Source& source, std::string_view tenant = {}) {
    std::string key = fmt::format("{} {} {} {}{}{}", source.notation, tenant.size(),
                                  source.option.size(), tenant, source.option, source.text);
    return cache_.get(std::move(key), [&] { return build_grammar(source); });
  }

  std::shared_ptr<CompiledGrammar> gbnf(std::string_view text, std::string_view root,
                                        const SchemaOptions& options,
                                        std::string_view tenant = {}) {
    return compile({"grammar", text, options_key(options).append(root),
                    [&](Rules& rules) {
                      return read_grammar(text, root, {rules, tokenizer(), options});
                    }},
                   tenant);
  }

  std::shared_ptr<CompiledGrammar> choices(std::span<const std::string> texts,
                                           std::string_view tenant = {}) {
    return gbnf("root ::= " + choices_term(texts), "root", {}, tenant);
  }

  std::shared_ptr<CompiledGrammar> of_request(const Params& params, std::string_view tenant) {
    const SchemaOptions options{params.json_max_whitespace, params.json_max_digits,
                                params.json_additional_properties};
    if (!params.grammar->empty())
      return gbnf(*params.grammar, *params.grammar_root, options, tenant);
    if (!params.json_schema->empty()) {
      return compile(schema_source(*params.json_schema, options), tenant);
    }
    if (!params.regex->empty()) return compile(regex_source(*params.regex), tenant);
    return params.choices->empty() ? nullptr : choices(*params.choices, tenant);
  }

  void add_engine(std::string name, ConstraintEngine engine) {
    const std::scoped_lock lock(engines_mutex_);
    engines_[std::move(name)] = std::move(engine);
  }

  /// The NAME of a grammar that starts with %NAME, unless it is Lark and no engine has that name.
  std::optional<std::string> engine_name(std::string_view grammar) {
    if (!grammar.starts_with('%')) return std::nullopt;
    std::string name(grammar.substr(1, grammar.find_first_of(" \t\r\n{") - 1));
    const std::scoped_lock lock(engines_mutex_);
    if (!engines_.contains(name) && is_lark(grammar)) return std::nullopt;
    return name;
  }

  std::unique_ptr<Constraint> run_engine(const std::string& name, std::string_view grammar) {
    std::unique_lock lock(engines_mutex_);
    const auto found = engines_.find(name);
    if (found == engines_.end()) {
      fail(ErrorKind::unsupported, "the grammar is for the engine %{:.40}, which is not plugged in",
           name);
    }
    const ConstraintEngine engine = found->second;
    lock.unlock();
    std::unique_ptr<Constraint> constraint = engine(grammar);
    if (!constraint) fail(ErrorKind::invalid_argument, "the engine %{} refused the grammar", name);
    return constraint;
  }

 private:
  GrammarCache cache_;
  std::mutex engines_mutex_;
  std::map<std::string, ConstraintEngine> engines_;
};

Compiler::Compiler(const tokenizer::Tokenizer& tokenizer, const CompilerOptions& options)
    : impl_(std::make_unique<Impl>(tokenizer, options)) {}

Compiler::~Compiler() = default;

bool Compiler::uses_added_engine(const Params& params) const {
  return impl_->engine_name(*params.grammar).has_value();
}

std::unique_ptr<Constraint> Compiler::for_request(const Params& params,
                                                  std::string_view tenant) const {
  if (const auto name = impl_->engine_name(*params.grammar)) {
    if (params.grammar_lazy || is_prefilled(params)) {
      fail(ErrorKind::unsupported, "a grammar for the engine %{:.40} cannot be lazy or prefilled",
           *name);
    }
    return impl_->run_engine(*name, *params.grammar);
  }
  std::shared_ptr<CompiledGrammar> compiled = impl_->of_request(params, tenant);
  if (!compiled) return nullptr;
  const std::vector<Token> preserved = preserved_tokens(params, impl_->tokenizer());
  Matcher matcher(std::move(compiled), preserved, params.limit_ambiguity);
  if (params.grammar_lazy)
    return make_lazy(std::move(matcher), *params.grammar_triggers, preserved);
  if (is_prefilled(params)) prefill(matcher, *params.generation_prompt);
  return matcher.clone();
}

std::unique_ptr<Constraint> Compiler::gbnf(std::string_view text, std::string_view root,
                                           const SchemaOptions& options) const {
  if (const auto name = impl_->engine_name(text)) return impl_->run_engine(*name, text);
  return std::make_unique<Matcher>(impl_->gbnf(text, root, options));
}

std::unique_ptr<Constraint> Compiler::json_schema(std::string_view json,
                                                  const SchemaOptions& options) const {
  return std::make_unique<Matcher>(impl_->compile(schema_source(json, options)));
}

std::unique_ptr<Constraint> Compiler::regex(std::string_view pattern) const {
  return std::make_unique<Matcher>(impl_->compile(regex_source(pattern)));
}

std::unique_ptr<Constraint> Compiler::choices(std::span<const std::string> texts) const {
  return std::make_unique<Matcher>(impl_->choices(texts));
}

void Compiler::add_engine(std::string name, ConstraintEngine engine) {
  impl_->add_engine(std::move(name), std::move(engine));
}

std::size_t Compiler::release_memory() { return impl_->release_memory(); }

std::string schema_to_gbnf(std::string_view json, const SchemaOptions& options) {
  return write_gbnf(*build_grammar(schema_source(json, options)));
}

}  // namespace lockstep::grammar
