// The vocabulary as masks need it: a trie of the tokens' pieces, and ready masks for common classes
// of characters.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/lexer/char_set.h"
#include "lockstep/token.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::grammar {

/// Token pieces by their bytes. The children of a node are adjacent and in order of their byte.
class TokenTrie {
 public:
  static constexpr std::uint32_t kRoot = 0;

  struct Node {
    std::uint32_t first_child = 0;
    std::uint16_t child_count = 0;
    std::uint8_t byte = 0;
    Token token = -1;  ///< The one that ends here, if any.
  };

  struct Entry {
    std::string_view piece;
    Token token;
  };

  /// `entries` are sorted and distinct.
  explicit TokenTrie(std::span<const Entry> entries);
  TokenTrie() : nodes_(1) {}

  const Node& operator[](std::uint32_t node) const { return nodes_[node]; }
  std::size_t size() const { return nodes_.size(); }

 private:
  std::vector<Node> nodes_;
};

/// The most characters in a token of a slice.
constexpr std::size_t kSliceChars = 24;

/// The tokens that are made of one class of characters. Where a lexer state takes every text of
/// that class, they are allowed at once, and only the rest of the vocabulary is walked.
struct Slice {
  ByteSet ascii;
  bool non_ascii = false;  ///< The class has every other character. The last may be unfinished.
  std::vector<std::vector<std::uint64_t>> masks;  ///< [n] has the tokens of up to n characters.
  TokenTrie rest{};
};

/// Immutable.
class TokenIndex {
 public:
  explicit TokenIndex(const tokenizer::Tokenizer& tokenizer);

  const tokenizer::Tokenizer& tokenizer() const { return tokenizer_; }

  /// Whether text in a grammar can match the token's piece.
  bool is_text(Token token) const;
  std::span<const std::uint64_t> text_mask() const { return text_mask_; }

  const TokenTrie& trie() const { return trie_; }
  std::size_t longest_piece() const { return longest_piece_; }

  /// Each class contains the next.
  std::span<const Slice> slices() const { return slices_; }

  /// Pairs of a token in the tries and another with the same piece, which is left out of them.
  std::span<const std::pair<Token, Token>> twins() const { return twins_; }

 private:
  tokenizer::Tokenizer tokenizer_;
  std::vector<std::uint64_t> text_mask_;
  TokenTrie trie_;
  std::size_t longest_piece_ = 0;
  std::vector<Slice> slices_;
  std::vector<std::pair<Token, Token>> twins_;
};

/// The token that is exactly `text`, if there is one.
std::optional<Token> single_token(const tokenizer::Tokenizer& tokenizer, std::string_view text);

inline void allow_token(std::span<std::uint64_t> mask, Token token) {
  const auto index = static_cast<std::uint32_t>(token);
  mask[index / 64] |= std::uint64_t{1} << index % 64;
}

inline void forbid_token(std::span<std::uint64_t> mask, Token token) {
  const auto index = static_cast<std::uint32_t>(token);
  mask[index / 64] &= ~(std::uint64_t{1} << index % 64);
}

/// `other` is no longer than `mask`.
void allow_all(std::span<std::uint64_t> mask, std::span<const std::uint64_t> other);

/// The bytes that may follow `lead` in UTF-8, and how many follow in all; none if it cannot lead.
struct Utf8Tail {
  std::uint8_t first_low = 0x80, first_high = 0xbf;
  int size = 0;
  bool operator==(const Utf8Tail&) const = default;
};
Utf8Tail utf8_tail(std::uint8_t lead);

}  // namespace lockstep::grammar
