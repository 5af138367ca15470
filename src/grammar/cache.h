// Keeps the compiled grammars of one vocabulary, and the lexers that run them.
//
// A lexer does one thing at a time, and what it has learnt serves every grammar that it runs. So
// grammars that are used in turn all get the first lexer, and those that are used at once get
// different ones. The requests that use one grammar share a lexer, since they need the same masks.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/lru_cache.h"
#include "grammar/compiler.h"
#include "grammar/parser/matcher.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::grammar {

/// Any threads may use it at once.
class GrammarCache {
 public:
  using Build = std::function<std::unique_ptr<const Grammar>()>;

  /// More grammars than this, at once, share lexers.
  static constexpr std::size_t kMaxLexers = 8;

  GrammarCache(tokenizer::Tokenizer tokenizer, const CompilerOptions& options);

  /// The grammar is in use for as long as the result, or a copy of it, is held. `build` runs with
  /// no lock held, so a slow grammar holds up no other request.
  std::shared_ptr<CompiledGrammar> get(std::string key, const Build& build);
  /// Forgets all, and returns about the bytes that this frees. What is in use lives on.
  std::size_t release_memory();

  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  struct Entry {
    std::shared_ptr<CompiledGrammar> compiled;
    std::weak_ptr<CompiledGrammar> loan;  ///< The pointer that its users hold.
  };

  void drop_full_lexers();
  std::shared_ptr<SharedLexer> least_busy_lexer();
  std::shared_ptr<CompiledGrammar> on_free_lexer(std::shared_ptr<const Grammar> grammar);
  std::shared_ptr<CompiledGrammar> lend(Entry& entry);

  tokenizer::Tokenizer tokenizer_;
  CompilerOptions options_;
  std::mutex mutex_;
  std::shared_ptr<const TokenIndex> index_;
  std::vector<std::shared_ptr<SharedLexer>> lexers_;
  LruCache<std::string, Entry> entries_;
};

}  // namespace lockstep::grammar
