#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/progress.h"
#include "lockstep/token.h"

namespace lockstep {

namespace tokenizer {
class Tokenizer;
}

struct TokenizeOptions {
  bool add_special = true;    ///< Put BOS and the like around the text, if the model asks for them.
  bool parse_special = true;  ///< Text that spells a control token becomes that token.
};

struct DetokenizeOptions {
  bool render_special = true;  ///< Control tokens give their text; otherwise nothing.
};

/// Text to tokens and back. Immutable: copies are cheap, and any threads may share one.
class Tokenizer {
 public:
  /// Reads no weights, so the model may be of any architecture, or only a vocabulary.
  static Tokenizer load(std::string_view model, const ProgressHandler& on_progress = {});

  explicit Tokenizer(tokenizer::Tokenizer tokenizer);

  /// The text must be UTF-8.
  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options = {}) const;
  /// Gives valid UTF-8. An id that the model cannot generate is an error, and its padding is empty.
  std::string detokenize(std::span<const Token> tokens, DetokenizeOptions options = {}) const;

  /// The bytes that a token adds in the middle of a text, which may be part of a character.
  std::string_view piece(Token token) const;
  /// Whether the token ends a generation.
  bool is_end(Token token) const;
  std::size_t size() const;

  /// For the library's own layers.
  const tokenizer::Tokenizer& implementation() const { return *tokenizer_; }

 private:
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer_;
};

}  // namespace lockstep
