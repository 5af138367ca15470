#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/definition.h"

namespace lockstep::text {

/// The merge of two spellings, or nothing if either of them or their join is not a token.
std::optional<Merge> find_merge(const Vocabulary& vocabulary, std::string_view left,
                                std::string_view right);

/// Byte-pair encoding by ranks or by scores, in O(n log n) for a word of any length. Merging never
/// yields a control token.
class Bpe {
 public:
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

    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
    std::size_t dropped_characters = 0;  ///< Had no token, no bytes and no unknown token.
  };

  /// Both must outlive this.
  Bpe(const Vocabulary& vocabulary, const WordModel& model);

  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;

  /// One character as byte tokens, even if it has a token of its own.
  void encode_bytes(std::string_view character, Scratch& scratch, std::vector<Token>& out) const;

 private:
  static constexpr Token kNoToken = -1;

  std::size_t merge_slot(Token left, Token right) const;
  bool has_bytes(std::string_view character) const;
  void start_symbols(std::string_view word, Scratch& scratch) const;
  void offer_pair(std::string_view word, std::int32_t left, Scratch& scratch) const;
  void merge_symbols(std::string_view word, Scratch& scratch) const;
  void emit_symbols(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;

  const Vocabulary& vocabulary_;
  const WordModel& model_;
  std::vector<std::uint32_t> merge_slots_;   // Open addressing: rank + 1, or zero.
  std::array<Token, 0x180> low_characters_;  // By code point; covers the byte-level letters.
  std::array<Token, 256> byte_tokens_;
};

}  // namespace lockstep::text
