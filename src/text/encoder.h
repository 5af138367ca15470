#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/definition.h"
#include "text/foreign_encoder.h"

namespace lockstep::text {

/// Text to tokens, in the order of the `tokenizers` package: find the added tokens, normalise what
/// lies between them, find the normalised added tokens, split into words, encode each word.
class Encoder {
 public:
  /// The definition must outlive this.
  explicit Encoder(const Definition& definition);

  /// `trusted` is where control tokens may be: ranges of whole characters, in order, not touching.
  void encode(std::string_view text, std::span<const Range> trusted, std::vector<Token>& out) const;

  /// Only splits into words and encodes them, skipping every step that would change the text.
  void encode_continuation(std::string_view text, std::vector<Token>& out) const;

 private:
  struct Job {
    std::vector<Token>& out;
    Bpe::Scratch scratch;

    void report_dropped() const;
  };

  void encode_between_added(std::string_view text, std::vector<Range> trusted, bool at_start,
                            Job& job) const;
  void encode_word(std::string_view word, Job& job) const;

  const Definition& definition_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  bool normalized_control_;  // Trust must be carried through normalising.
  std::vector<PreTokenizer> continuation_steps_;
  Bpe bpe_;
  std::optional<ForeignEncoder> foreign_;
};

}  // namespace lockstep::text
