#include "grammar/cache.h"

#include <utility>

namespace lockstep::grammar {

GrammarCache::GrammarCache(tokenizer::Tokenizer tokenizer, const CompilerOptions& options)
    : tokenizer_(std::move(tokenizer)), options_(options), compiled_(options.grammar_cache_bytes) {}

std::shared_ptr<CompiledGrammar> GrammarCache::get(std::string key, const Build& build) {
  std::unique_lock lock(mutex_);
  renew_full_lexer();
  if (const auto* known = compiled_.find(key)) return *known;
  lock.unlock();
  std::unique_ptr<const Grammar> grammar = build();
  lock.lock();
  if (const auto* known = compiled_.find(key)) return *known;
  std::shared_ptr<CompiledGrammar> compiled =
      lexer_->run([&] { return std::make_shared<CompiledGrammar>(std::move(grammar), lexer_); });
  const std::size_t bytes = key.size() + compiled->grammar->expressions.memory_bytes();
  compiled_.add(std::move(key), compiled, bytes);
  return compiled;
}

void GrammarCache::renew_full_lexer() {
  if (!lexer_) {
    lexer_ = std::make_shared<SharedLexer>(std::make_shared<const TokenIndex>(tokenizer_),
                                           options_.mask_cache_bytes);
    return;
  }
  std::unique_lock lexer_lock(lexer_->mutex);
  const std::size_t bytes = lexer_->lexer.expressions().memory_bytes();
  if (!lexer_->is_damaged && bytes <= options_.automaton_cache_bytes) return;
  lexer_lock.unlock();
  compiled_.clear();
  lexer_ = std::make_shared<SharedLexer>(lexer_->index, options_.mask_cache_bytes);
}

}  // namespace lockstep::grammar
