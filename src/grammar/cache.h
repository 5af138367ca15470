#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "base/lru_cache.h"
#include "grammar/compiler.h"
#include "grammar/parser/matcher.h"

namespace lockstep::grammar {

/// Compiled grammars of one vocabulary, of which the least recently used go first. They share a
/// lexer; when that has grown too large or is damaged, it is left to the matchers that use it and a
/// new one starts.
class GrammarCache {
 public:
  using Build = std::function<std::unique_ptr<const Grammar>()>;

  GrammarCache(tokenizer::Tokenizer tokenizer, const CompilerOptions& options);

  /// `build` runs with no lock held, so a slow grammar holds up no other request.
  std::shared_ptr<CompiledGrammar> get(std::string key, const Build& build);

  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  void renew_full_lexer();

  tokenizer::Tokenizer tokenizer_;
  CompilerOptions options_;
  std::mutex mutex_;
  std::shared_ptr<SharedLexer> lexer_;
  LruCache<std::string, std::shared_ptr<CompiledGrammar>> compiled_;
};

}  // namespace lockstep::grammar
