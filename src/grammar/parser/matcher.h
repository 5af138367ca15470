#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "grammar/parser/masker.h"
#include "lockstep/constraint.h"

namespace lockstep::grammar {

/// A lexer that many grammars use. Its mutex also guards their parsers.
struct SharedLexer {
  SharedLexer(std::shared_ptr<const TokenIndex> token_index, std::size_t max_mask_bytes)
      : index(std::move(token_index)), lexer(*index, max_mask_bytes) {}

  /// Starts an operation, with a fresh allowance of work.
  std::unique_lock<std::mutex> enter();

  std::shared_ptr<const TokenIndex> index;
  std::mutex mutex;
  Lexer lexer;
};

/// A grammar with all that has been learnt of it. Make it while holding the lexer.
struct CompiledGrammar {
  CompiledGrammar(std::unique_ptr<const Grammar> rules, std::shared_ptr<SharedLexer> lexer);

  std::unique_ptr<const Grammar> grammar;
  std::shared_ptr<SharedLexer> shared;
  Parser parser;
  Masker masker;
  Position start;
};

/// A position in a compiled grammar. A copy is two pointers and a number.
class Matcher final : public Constraint {
 public:
  /// `preserved` has the control tokens that may be matched by their text, ascending.
  explicit Matcher(std::shared_ptr<CompiledGrammar> compiled, std::vector<Token> preserved = {});

  std::unique_ptr<Constraint> clone() const override { return std::make_unique<Matcher>(*this); }
  void fill_mask(std::span<std::uint64_t> mask) const override;
  bool allows(Token token) const override;
  void accept(Token token) override;
  bool can_end() const override;
  std::string forced_bytes(std::size_t max_bytes) const override;
  std::string likely_bytes(std::string_view recent_output, std::size_t max_bytes) const override;

  /// Moves past text that no mask chose, in which any token may stand for its piece. The first
  /// `skipped_bytes` are left out. Returns false, and changes nothing, if the grammar rejects it.
  [[nodiscard]] bool feed(std::span<const Token> tokens, std::size_t skipped_bytes = 0);

  const text::Tokenizer& tokenizer() const { return compiled_->shared->index->tokenizer(); }

 private:
  // These need the lexer held.
  Position after(Token token) const;
  ByteSet next_bytes(Position position) const;
  bool append_forced(Position& position, std::string& text) const;

  std::shared_ptr<CompiledGrammar> compiled_;
  std::shared_ptr<const std::vector<Token>> preserved_;
  Position position_;
};

}  // namespace lockstep::grammar
