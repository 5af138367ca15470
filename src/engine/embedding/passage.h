// From a caller's texts to what an embedder or a reranker reads.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/passage_reader.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

using model::Passage;

struct PassageLimit {
  std::size_t tokens = 0;
  bool truncate = false;  // cut the caller's text to fit, and keep what the model puts around it
};

// Each of these throws for a passage that is empty or too long, with a message that begins with
// `name`.

/// `prompt` goes before the text, inside the model's special tokens.
Passage text_passage(const tokenizer::Tokenizer& tokenizer, tokenizer::TextSpan prompt,
                     std::string_view text, const PassageLimit& limit, std::string_view name);

/// The tokens must have the special ones that the model puts around a text. Ids without them come
/// from another model's tokenizer, or at best give another vector than their text would.
Passage token_passage(const tokenizer::Tokenizer& tokenizer, std::span<const Token> tokens,
                      int vocabulary_size, const PassageLimit& limit, std::string_view name);

/// How many of a passage's tokens belong to its prompt, as sentence-transformers counts them.
std::size_t prompt_length(const tokenizer::Tokenizer& tokenizer, tokenizer::TextSpan prompt);

/// Joins one query to each of its documents, as the model was trained to read them.
class PairFormat {
 public:
  /// `layout` is a template with {query} and {document} in it, or empty for the vocabulary's own
  /// special tokens. The query and the tokenizer must outlive this.
  PairFormat(const tokenizer::Tokenizer& tokenizer, std::string_view layout, std::string_view query,
             const std::optional<std::string>& instruction, const PassageLimit& limit);

  Passage passage(std::string_view document, std::string_view name) const;

  /// Whether a template has a place for an instruction.
  static bool takes_instruction(std::string_view layout);

 private:
  void read_layout(std::string_view layout, std::string_view query,
                   const std::optional<std::string>& instruction);
  void use_special_tokens(std::string_view query, tokenizer::TokenBudget& budget);
  Passage join(std::string_view document, tokenizer::TokenBudget& budget) const;
  bool has_fixed_ending() const;

  const tokenizer::Tokenizer& tokenizer_;
  PassageLimit limit_;
  std::vector<tokenizer::TextSpan> spans_;  // empty without a template
  std::size_t document_span_ = 0;
  std::vector<Token> before_;  // the document, without a template
  std::vector<Token> after_;
};

}  // namespace lockstep::engine
