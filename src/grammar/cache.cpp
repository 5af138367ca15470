#include "grammar/cache.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {

GrammarCache::GrammarCache(tokenizer::Tokenizer tokenizer, const CompilerOptions& options)
    : tokenizer_(std::move(tokenizer)), options_(options), entries_(options.grammar_cache_bytes) {}

std::shared_ptr<CompiledGrammar> GrammarCache::get(std::string key, const Build& build) {
  std::unique_lock lock(mutex_);
  drop_full_lexers();
  if (Entry* known = entries_.find(key)) return lend(*known);
  lock.unlock();
  const std::shared_ptr<const Grammar> grammar = build();
  lock.lock();
  if (Entry* known = entries_.find(key)) return lend(*known);
  Entry entry{.compiled = on_free_lexer(grammar)};
  std::shared_ptr<CompiledGrammar> loan = lend(entry);
  const std::size_t bytes = key.size() + grammar->expressions.memory_bytes();
  entries_.add(std::move(key), std::move(entry), bytes);
  return loan;
}

std::size_t GrammarCache::release_memory() {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = entries_.clear();
  for (const std::shared_ptr<SharedLexer>& lexer : lexers_) {
    if (lexer->grammars_in_use == 0) bytes += lexer->bytes;
  }
  lexers_.clear();
  // While a running grammar holds the index, a new one would only be a second copy.
  if (index_.use_count() == 1) index_.reset();
  return bytes;
}

// Those that are in use live on until their matchers end.
void GrammarCache::drop_full_lexers() {
  std::size_t bytes = 0;
  bool is_damaged = false;
  for (const std::shared_ptr<SharedLexer>& lexer : lexers_) {
    bytes += lexer->bytes;
    is_damaged = is_damaged || lexer->is_damaged;
  }
  if (!is_damaged && bytes <= options_.automaton_cache_bytes) return;
  entries_.clear();
  lexers_.clear();
}

std::shared_ptr<SharedLexer> GrammarCache::least_busy_lexer() {
  const auto load = [](const auto& lexer) { return lexer->grammars_in_use.load(); };
  const auto best = std::ranges::min_element(lexers_, {}, load);
  if (best != lexers_.end() && (load(*best) == 0 || lexers_.size() == kMaxLexers)) return *best;
  if (!index_) index_ = std::make_shared<const TokenIndex>(tokenizer_);
  const std::size_t mask_bytes = options_.mask_cache_bytes / (lexers_.empty() ? 1 : kMaxLexers);
  return lexers_.emplace_back(std::make_shared<SharedLexer>(index_, mask_bytes));
}

std::shared_ptr<CompiledGrammar> GrammarCache::on_free_lexer(
    std::shared_ptr<const Grammar> grammar) {
  const std::shared_ptr<SharedLexer> lexer = least_busy_lexer();
  return lexer->run([&] { return std::make_shared<CompiledGrammar>(std::move(grammar), lexer); });
}

std::shared_ptr<CompiledGrammar> GrammarCache::lend(Entry& entry) {
  if (std::shared_ptr<CompiledGrammar> loan = entry.loan.lock()) return loan;
  // A move loses the grammar's parser states, so it is made only for a lexer that is less busy.
  const int rivals = entry.compiled->shared->grammars_in_use;
  if (rivals > 0 && least_busy_lexer()->grammars_in_use < rivals) {
    entry.compiled = on_free_lexer(entry.compiled->grammar);
  }
  ++entry.compiled->shared->grammars_in_use;
  const auto give_back = [compiled = entry.compiled](CompiledGrammar* /*lent*/) {
    --compiled->shared->grammars_in_use;
  };
  std::shared_ptr<CompiledGrammar> loan(entry.compiled.get(), give_back);
  entry.loan = loan;
  return loan;
}

}  // namespace lockstep::grammar
