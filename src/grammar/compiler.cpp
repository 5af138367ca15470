#include "grammar/compiler.h"

#include <nlohmann/json.hpp>

#include <map>
#include <mutex>

#include "grammar/cache.h"
#include "grammar/compose.h"
#include "grammar/gbnf/reader.h"
#include "grammar/gbnf/writer.h"
#include "grammar/lazy.h"
#include "grammar/lexer/pattern.h"
#include "grammar/prune.h"
#include "grammar/schema/schema.h"

namespace lockstep::grammar {
namespace {

/// A grammar as a caller wrote it.
struct Source {
  std::string_view notation;  ///< For messages.
  std::string_view text;
  std::string option;  ///< Whatever else decides the meaning of the text.
  std::function<NodeId(Rules&)> read;
};

std::unique_ptr<Grammar> build_grammar(const Source& source) {
  if (source.text.size() > kMaxSourceBytes) {
    fail(ErrorKind::limit_exceeded, "the {} has {} bytes; the limit is {}", source.notation,
         source.text.size(), kMaxSourceBytes);
  }
  auto grammar = std::make_unique<Grammar>();
  Rules rules(*grammar);
  grammar->root = source.read(rules);
  if (!prune(*grammar)) {
    fail(ErrorKind::invalid_argument, "no output can satisfy the {}", source.notation);
  }
  return grammar;
}

std::string options_key(const SchemaOptions& options) {
  return fmt::format("{} {} {} ", options.max_whitespace, options.max_digits,
                     options.additional_properties);
}

Source schema_source(std::string_view json, const SchemaOptions& options) {
  return {"schema", json, options_key(options), [=](Rules& rules) {
            return add_schema(parse_json(json, "the schema"), {options}, rules);
          }};
}

Source regex_source(std::string_view pattern) {
  return {"regex", pattern, "", [=](Rules& rules) {
            Speller& speller = rules.speller(Quoting::raw);
            return rules.lexeme(compile_pattern(pattern, Anchoring::whole, speller));
          }};
}

/// The NAME of a grammar that starts with %NAME.
std::optional<std::string> engine_name(std::string_view grammar) {
  if (!grammar.starts_with('%')) return std::nullopt;
  return std::string(grammar.substr(1, grammar.find_first_of(" \t\r\n{") - 1));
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

  std::shared_ptr<CompiledGrammar> compile(const Source& source) {
    std::string key = fmt::format("{} {} {}{}", source.notation, source.option.size(),
                                  source.option, source.text);
    return cache_.get(std::move(key), [&] { return build_grammar(source); });
  }

  std::shared_ptr<CompiledGrammar> gbnf(std::string_view text, std::string_view root,
                                        const SchemaOptions& options) {
    return compile({"grammar", text, options_key(options).append(root), [&](Rules& rules) {
                      return read_gbnf(text, root, {rules, tokenizer(), options});
                    }});
  }

  std::shared_ptr<CompiledGrammar> choices(std::span<const std::string> texts) {
    return gbnf("root ::= " + choices_term(texts), "root", {});
  }

  std::shared_ptr<CompiledGrammar> of_request(const Params& params) {
    const SchemaOptions options{params.json_max_whitespace, params.json_max_digits,
                                params.json_additional_properties};
    if (!params.grammar->empty()) return gbnf(*params.grammar, *params.grammar_root, options);
    if (!params.json_schema->empty()) return compile(schema_source(*params.json_schema, options));
    if (!params.regex->empty()) return compile(regex_source(*params.regex));
    return params.choices->empty() ? nullptr : choices(*params.choices);
  }

  void add_engine(std::string name, ConstraintEngine engine) {
    const std::scoped_lock lock(engines_mutex_);
    engines_[std::move(name)] = std::move(engine);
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

std::unique_ptr<Constraint> Compiler::for_request(const Params& params) const {
  if (const auto name = engine_name(*params.grammar)) {
    if (params.grammar_lazy || is_prefilled(params)) {
      fail(ErrorKind::unsupported, "a grammar for the engine %{:.40} cannot be lazy or prefilled",
           *name);
    }
    return impl_->run_engine(*name, *params.grammar);
  }
  std::shared_ptr<CompiledGrammar> compiled = impl_->of_request(params);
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
  if (const auto name = engine_name(text)) return impl_->run_engine(*name, text);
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

std::string schema_to_gbnf(std::string_view json, const SchemaOptions& options) {
  return write_gbnf(*build_grammar(schema_source(json, options)));
}

}  // namespace lockstep::grammar
