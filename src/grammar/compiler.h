// The grammar engine turns GBNF, Lark, a JSON Schema, a regular expression or a list of choices
// into a Constraint, which gives the mask of the tokens that may come next.
//
// 1. gbnf/, lark/ and schema/ compile every notation to one form (rules.h): a context-free grammar
//    whose terminals are tokens and lexemes. A lexeme is a regular language of bytes.
// 2. lexer/ runs the lexemes as an automaton that is built on demand from their derivatives. For
//    each state it caches the tokens that stay within the lexeme. Grammars share it (cache.h).
// 3. parser/ runs an Earley parser above the lexer. Equal parser states get one id, so a position
//    in the grammar is a single number, and a matcher is cheap to copy.
//
// A mask is the lexer's cached set, plus the few tokens that cross the end of a lexeme and that the
// parser accepts. All work is counted against a Budget (limits.h), and so is bounded.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/constraint.h"
#include "lockstep/params.h"

namespace lockstep::tokenizer {
class Tokenizer;
}

namespace lockstep::grammar {

constexpr int kDefaultMaxWhitespace = 12;
constexpr int kDefaultMaxDigits = 20;  ///< Enough for any 64-bit integer.

/// Which of a schema's valid values may be written. The defaults keep a model from running on.
struct SchemaOptions {
  int max_whitespace = kDefaultMaxWhitespace;  ///< Bytes in one gap.
  int max_digits = kDefaultMaxDigits;          ///< On each side of the point. 0 is no limit.
  bool additional_properties = false;          ///< Objects may have keys that are not mentioned.

  /// The standard's meaning, for judging a text that exists already.
  static SchemaOptions standard(int max_whitespace = kDefaultMaxWhitespace) {
    return {max_whitespace, 0, true};
  }
};

struct CompilerOptions {
  std::size_t grammar_cache_bytes = std::size_t{32} << 20;    ///< For compiled grammars.
  std::size_t automaton_cache_bytes = std::size_t{96} << 20;  ///< For their states.
  std::size_t mask_cache_bytes = std::size_t{64} << 20;       ///< For the masks of the first lexer.
};

/// Makes constraints for one vocabulary. Keep one for each model: it caches compiled grammars,
/// and they share their lexer states and masks. Any threads may use it at once, and a
/// constraint may outlive it. Construction is cheap; the first grammar indexes the vocabulary.
///
/// A grammar that is wrong or matches nothing is an invalid_argument error, a schema keyword that
/// cannot be enforced is `unsupported`, and a size past a limit is limit_exceeded.
class Compiler {
 public:
  explicit Compiler(const tokenizer::Tokenizer& tokenizer, const CompilerOptions& options = {});
  ~Compiler();

  /// All that a request asks for: its grammar, schema, regex or choices, with preserved tokens,
  /// and either lazy or prefilled. Null if it asks for none. A `tenant` finds only its own
  /// grammars compiled, so the time taken does not show what another has sent.
  std::unique_ptr<Constraint> for_request(const Params& params, std::string_view tenant = {}) const;

  /// A grammar in GBNF or Lark. `options` are for the schemas in the grammar.
  std::unique_ptr<Constraint> gbnf(std::string_view text, std::string_view root = "root",
                                   const SchemaOptions& options = {}) const;
  std::unique_ptr<Constraint> json_schema(std::string_view json,
                                          const SchemaOptions& options = {}) const;
  /// The whole output matches the ECMAScript pattern.
  std::unique_ptr<Constraint> regex(std::string_view pattern) const;
  std::unique_ptr<Constraint> choices(std::span<const std::string> texts) const;

  /// Hands grammars that start with `%name` to `engine`.
  void add_engine(std::string name, ConstraintEngine engine);
  /// Whether the request's constraint comes from such an engine.
  bool uses_added_engine(const Params& params) const;

  /// Empties the caches, and returns about the bytes that this frees. Constraints stay valid.
  std::size_t release_memory();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Plain GBNF for a schema, which llama.cpp reads too. Its start rule is `root`.
std::string schema_to_gbnf(std::string_view json, const SchemaOptions& options = {});

}  // namespace lockstep::grammar
