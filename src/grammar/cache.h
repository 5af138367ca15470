#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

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
  struct Entry {
    std::string key;
    std::shared_ptr<CompiledGrammar> compiled;
    std::size_t bytes() const { return key.size() + compiled->grammar->expressions.memory_bytes(); }
  };

  std::shared_ptr<CompiledGrammar> find(const std::string& key);
  void renew_full_lexer();
  void trim(std::size_t max_bytes);

  tokenizer::Tokenizer tokenizer_;
  CompilerOptions options_;
  std::mutex mutex_;
  std::shared_ptr<SharedLexer> lexer_;
  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::grammar
