#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/definition.h"
#include "tokenizer/foreign_encoder.h"
#include "tokenizer/token_budget.h"

namespace lockstep::tokenizer {

/// Text to tokens, in the order of the `tokenizers` package: find the added tokens, normalise what
/// lies between them, find the normalised added tokens, split into words, encode each word.
class Encoder {
 public:
  /// The definition must outlive this.
  explicit Encoder(const Definition& definition);

  /// `trusted` is where control tokens may be: ranges of whole characters, in order, not touching.
  /// `budget` may be null.
  void encode(std::string_view text, std::span<const text::Range> trusted, TokenBudget* budget,
              std::vector<Token>& out) const;

  /// Only splits into words and encodes them, skipping every step that would change the text.
  void encode_continuation(std::string_view text, std::vector<Token>& out) const;

 private:
  struct Job {
    std::vector<Token>& out;
    TokenBudget* budget = nullptr;
    Bpe::Scratch scratch;

    /// Tells the budget of `bytes` of text, which gave the tokens from `out[first]` on.
    void spend(std::size_t bytes, std::size_t first) const;
    /// Whether to look for a reason to refuse this part of the text before encoding it.
    bool is_worth_a_bound(std::string_view part) const;
    void report_dropped() const;
  };

  template <class Handle>
  static void split_at_added(const AddedTokenFinder& finder, std::string_view text,
                             std::span<const text::Range> trusted, Job& job, Handle handle);
  static void encode_foreign(const ForeignEncoder& foreign, std::string_view text, Job& job);
  void encode_in_slices(std::string_view text, Job& job) const;
  void encode_between_added(std::string_view text, std::vector<text::Range> trusted, bool at_start,
                            Job& job) const;
  void encode_word(std::string_view word, Job& job) const;
  void append_word(std::string_view word, Job& job) const;

  const Definition& definition_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  bool normalized_control_;  // Trust must be carried through normalising.
  bool splits_at_spaces_;    // No step looks across a space, so a text can be cut at any.
  std::vector<PreTokenizer> continuation_steps_;
  Bpe bpe_;
  std::optional<ForeignEncoder> foreign_;
};

}  // namespace lockstep::tokenizer
