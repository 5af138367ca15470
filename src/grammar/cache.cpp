#include "grammar/cache.h"

#include <utility>

namespace lockstep::grammar {

GrammarCache::GrammarCache(tokenizer::Tokenizer tokenizer, const CompilerOptions& options)
    : tokenizer_(std::move(tokenizer)), options_(options) {}

std::shared_ptr<CompiledGrammar> GrammarCache::get(std::string key, const Build& build) {
  std::unique_lock lock(mutex_);
  renew_full_lexer();
  if (auto known = find(key)) return known;
  lock.unlock();
  std::unique_ptr<const Grammar> grammar = build();
  lock.lock();
  if (auto known = find(key)) return known;
  std::shared_ptr<CompiledGrammar> compiled =
      lexer_->run([&] { return std::make_shared<CompiledGrammar>(std::move(grammar), lexer_); });
  entries_.push_front({std::move(key), compiled});
  bytes_ += entries_.front().bytes();
  by_key_.emplace(entries_.front().key, entries_.begin());
  trim(options_.grammar_cache_bytes);
  return compiled;
}

std::shared_ptr<CompiledGrammar> GrammarCache::find(const std::string& key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->compiled;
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
  trim(0);
  lexer_ = std::make_shared<SharedLexer>(lexer_->index, options_.mask_cache_bytes);
}

void GrammarCache::trim(std::size_t max_bytes) {
  while (bytes_ > max_bytes) {
    bytes_ -= entries_.back().bytes();
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

}  // namespace lockstep::grammar
