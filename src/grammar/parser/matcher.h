// The Constraint of a compiled grammar: it holds a position, and computes the mask there.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "grammar/parser/parser.h"
#include "lockstep/constraint.h"

namespace lockstep::grammar {

/// The sets whose union is a mask. They never change, so they are read with no lock.
struct MaskSets {
  std::vector<TokenSet> sets;
  std::vector<std::shared_ptr<const void>> stores;  ///< Of the lexer, to keep its sets alive.
};

/// Finds the tokens whose text can follow a position. Most stay within one lexeme, and the lexer
/// knows those for all grammars. Only the few that run past its end are put to the parser.
class Masker {
 public:
  Masker(const Grammar& grammar, Parser& parser, Lexer& lexer);

  /// Of tokens with the same text, the sets have only one.
  MaskSets text_tokens(Position position);

 private:
  LexemeMask add_inside(Expr state, MaskSets& found);
  void find_by_lexeme(Position position, MaskSets& found);
  void find_by_walking(Position position, MaskSets& found);
  TokenSet crossing(const LexemeMask& lexeme, Position after);
  void walk(const TokenTrie& trie);
  TokenSet keep_walked(std::uint64_t key);

  const Grammar& grammar_;
  Parser& parser_;
  Lexer& lexer_;
  Arena arena_;
  IdMap crossing_ids_;  // By the lexeme's mask and the position after it, or by position alone.
  std::vector<TokenSet> crossings_;
  std::vector<ItemId> followers_;  // Of the threads that share one state.

  // Scratch for walk(): trie nodes with the position after each, and the tokens found.
  std::vector<std::pair<std::uint32_t, Position>> stack_;
  std::vector<Token> tokens_;
};

/// A lexer that many grammars use. Its mutex also guards their parsers.
struct SharedLexer {
  SharedLexer(std::shared_ptr<const TokenIndex> token_index, std::size_t max_mask_bytes)
      : index(std::move(token_index)), lexer(*index, max_mask_bytes) {}

  /// Runs one operation under the lock, with a fresh allowance of work. A failed allocation may
  /// leave a table half written, so every later operation then fails in the same way.
  template <class Operation>
  auto run(Operation&& operation) {
    const std::scoped_lock lock(mutex);
    if (is_damaged) throw std::bad_alloc();
    Budget& budget = lexer.expressions().budget();
    budget.renew();
    const auto publish = [this](const Budget* used) { bytes = used->bytes(); };
    const std::unique_ptr<const Budget, decltype(publish)> at_exit(&budget, publish);
    try {
      return std::forward<Operation>(operation)();
    } catch (const std::bad_alloc&) {
      is_damaged = true;
      throw;
    }
  }

  std::shared_ptr<const TokenIndex> index;
  std::mutex mutex;
  Lexer lexer;

  // The cache reads these without the lock.
  std::atomic<bool> is_damaged = false;
  std::atomic<std::size_t> bytes = 0;  ///< Of its states.
  std::atomic<int> grammars_in_use = 0;
};

/// All that it takes to write the mask of one position, without the lexer or the parser.
struct MaskRecipe {
  std::vector<TokenSet> sets;
  std::weak_ptr<const void> store;        ///< Once the lexer has dropped it, `sets` cannot be read.
  std::vector<Token> allowed, forbidden;  ///< Tokens that the parser has judged one by one.

  // The settings of the Matcher that it was made for.
  std::shared_ptr<const std::vector<Token>> preserved;
  bool limit_ambiguity = true;
};

/// A grammar with its cached parser states and masks. Construct it inside SharedLexer::run().
struct CompiledGrammar {
  CompiledGrammar(std::shared_ptr<const Grammar> rules, std::shared_ptr<SharedLexer> lexer);

  std::shared_ptr<const Grammar> grammar;
  std::shared_ptr<SharedLexer> shared;
  Parser parser;
  Masker masker;
  Position start;

  /// A mask that has a recipe does not take the lexer's lock. This one is held only for the lookup.
  std::mutex recipes_mutex;
  std::unordered_map<Position, std::shared_ptr<const MaskRecipe>> recipes;
};

/// A position in a compiled grammar. A copy is two pointers and a number.
class Matcher final : public Constraint {
 public:
  /// `preserved` has the control tokens that may be matched by their text, ascending. With
  /// `limit_ambiguity`, the mask of a position past kMaxAmbiguitySteps is a limit_exceeded error.
  explicit Matcher(std::shared_ptr<CompiledGrammar> compiled, std::vector<Token> preserved = {},
                   bool limit_ambiguity = true);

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

  const tokenizer::Tokenizer& tokenizer() const { return compiled_->shared->index->tokenizer(); }

 private:
  void write_mask(const MaskRecipe& recipe, std::span<std::uint64_t> mask) const;

  // Call these only inside SharedLexer::run().
  void check_ambiguity() const;
  std::shared_ptr<const MaskRecipe> make_recipe(MaskSets& found) const;
  std::string predict_bytes(std::string_view recent_output, std::size_t max_bytes) const;
  Position after(Token token) const;
  ByteSet next_bytes(Position position) const;
  bool append_forced(Position& position, std::string& text) const;

  std::shared_ptr<CompiledGrammar> compiled_;
  std::shared_ptr<const std::vector<Token>> preserved_;
  Position position_;
  bool limit_ambiguity_;
};

}  // namespace lockstep::grammar
