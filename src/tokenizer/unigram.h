// SentencePiece's Unigram model, and the character map that normalises text for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// Bounds the work at one place in a text, for a token and for an entry of a character map.
constexpr std::size_t kMaxUnigramPieceBytes = 1024;

/// SentencePiece's "precompiled character map", a table of replacements that is usually NFKC with
/// white space and control characters tidied.
///
/// Its bytes are a 32-bit size, a double-array trie of that size in Darts-clone's format, and then
/// the replacements, each ended by a zero byte. A leaf of the trie holds a replacement's offset.
class CharacterMap {
 public:
  /// Checks every leaf. A damaged map is an invalid_file error.
  explicit CharacterMap(std::string bytes);

  const std::string& bytes() const { return bytes_; }

  /// Rewrites valid UTF-8. It stops early once the result has more than `limit` bytes.
  std::string apply(std::string_view text, std::size_t limit) const;

 private:
  std::uint32_t unit(std::size_t index) const;
  std::string_view replacements() const;
  std::optional<std::string_view> shortest_match(std::string_view text) const;

  std::string bytes_;
  std::size_t units_ = 0;  // of the trie, four bytes each
};

/// Spells a word with the tokens whose scores have the greatest sum, by Viterbi's algorithm. It
/// takes linear time and two bytes for each of the word's, and never yields a control token.
class Unigram {
 public:
  /// What one thread reuses from word to word.
  struct Scratch {
    std::vector<std::uint16_t> last_piece;  // by offset: the length of the best path's last piece
    std::vector<double> sums;               // a ring, by offset: the best path's score
  };

  /// Both must outlive this. The model has a score for each token.
  Unigram(const Vocabulary& vocabulary, const WordModel& model);

  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;

 private:
  void find_best_paths(std::string_view word, Scratch& scratch) const;
  void append_unknown_reversed(std::string_view run, std::vector<Token>& out) const;

  const Vocabulary& vocabulary_;
  const WordModel& model_;
  double unknown_score_ = 0;
  std::size_t longest_ = 4;  // in bytes, of a token or of an unknown character
  // The hash of each prefix of each token sets a bit. Where the bit is clear, no token goes on.
  std::vector<bool> prefixes_;
};

}  // namespace lockstep::tokenizer
