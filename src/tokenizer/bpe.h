// Byte-pair encoding by ranks or by scores, in O(n log n) for a word of any length.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// The merge of two spellings, or nothing if either of them or their join is not a token.
std::optional<Merge> find_merge(const Vocabulary& vocabulary, std::string_view left,
                                std::string_view right);

/// Merging never yields a control token. A long word is merged a window at a time, which takes
/// little memory. For SentencePiece models, a whole text is one word.
class Bpe {
 public:
  static constexpr std::size_t kWindowBytes = 4096;

  /// What one thread reuses from word to word.
  struct Scratch {
    struct Symbol {
      Token token;               // kNoToken for a character that the vocabulary lacks
      std::uint32_t begin, end;  // in the word; equal once merged away
      std::int32_t previous, next;
    };
    struct Candidate {
      std::uint64_t order;  // priority above the left symbol's index: the least goes first
      std::uint32_t end;    // of the right symbol, which tells whether the pair still exists
      Token result;
    };

    struct Merged {
      Token token;
      std::uint32_t begin;
    };

    std::vector<Symbol> symbols;  // of the window
    std::vector<Candidate> heap;
    std::vector<Merged> merged;          // the encoding of the word up to the window's end
    std::size_t dropped_characters = 0;  ///< Had no token, no bytes and no unknown token.
  };

  /// Both must outlive this.
  Bpe(const Vocabulary& vocabulary, const WordModel& model);

  /// The tokens do not depend on `window_bytes`.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& out,
              std::size_t window_bytes = kWindowBytes) const;

  /// A lower bound on a word's number of tokens, from one pass over it and one over the vocabulary.
  std::size_t least_tokens(std::string_view word) const;

  /// One character as byte tokens, even if it has a token of its own.
  void encode_bytes(std::string_view character, Scratch& scratch, std::vector<Token>& out) const;

 private:
  static constexpr Token kNoToken = -1;

  std::size_t merge_slot(Token left, Token right) const;
  bool has_bytes(std::string_view character) const;
  Token character_token(std::string_view character, char32_t code) const;
  void start_symbols(std::string_view word, text::Range window, std::size_t counted,
                     Scratch& scratch) const;
  void offer_pair(std::string_view word, std::int32_t left, Scratch& scratch) const;
  void merge_symbols(std::string_view word, Scratch& scratch) const;
  void merge_windows(std::string_view word, std::size_t window_bytes, Scratch& scratch) const;
  void emit_symbols(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;

  const Vocabulary& vocabulary_;
  const WordModel& model_;
  std::vector<std::uint32_t> merge_slots_;   // Open addressing: rank + 1, or zero.
  std::array<Token, 0x180> low_characters_;  // By code point; covers the byte-level letters.
  std::array<Token, 256> byte_tokens_;
};

}  // namespace lockstep::tokenizer
