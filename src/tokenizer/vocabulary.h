// The tokens' spellings, which are their names in a model file, and the ways that bytes are
// spelled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace lockstep::tokenizer {

constexpr std::size_t kMaxVocabularySize = std::size_t{1} << 22;

/// Many strings in one allocation.
class StringTable {
 public:
  void reserve(std::size_t count, std::size_t bytes);
  void add(std::string_view text);

  std::size_t size() const { return starts_.size() - 1; }
  std::size_t bytes() const { return bytes_.size(); }
  std::string_view operator[](std::size_t index) const {
    return {bytes_.data() + starts_[index], starts_[index + 1] - starts_[index]};
  }

 private:
  std::string bytes_;
  std::vector<std::uint32_t> starts_ = {0};
};

/// Each token's spelling and kind, and the way back from a spelling.
class Vocabulary {
 public:
  void reserve(std::size_t count, std::size_t bytes);

  /// Gives the next id. Of equal spellings, find() gives the first.
  Token add(std::string_view spelling, TokenKind kind);
  void set_kind(Token token, TokenKind kind) { kinds_[token] = kind; }

  std::size_t size() const { return kinds_.size(); }
  std::size_t bytes() const { return spellings_.bytes(); }
  bool contains(std::int64_t id) const { return id >= 0 && static_cast<std::size_t>(id) < size(); }
  std::string_view spelling(Token token) const { return spellings_[token]; }
  TokenKind kind(Token token) const { return kinds_[token]; }
  std::optional<Token> find(std::string_view spelling) const;

  /// As find(), for the tokens that ordinary text may become.
  std::optional<Token> find_ordinary(std::string_view spelling) const;

 private:
  std::size_t slot_for(std::string_view spelling, std::uint64_t hash) const;
  void index(Token token);
  void resize_index(std::size_t count);

  StringTable spellings_;
  std::vector<TokenKind> kinds_;
  // Open addressing. Zero is empty; otherwise id + 1 under a few bits of the hash, which spare
  // most probes a look at the spelling.
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(1);
};

inline bool is_control(TokenKind kind) {
  return kind == TokenKind::control || kind == TokenKind::unknown;
}

/// "<0x0A>" for 10, and back.
std::string byte_spelling(std::uint8_t byte);
std::optional<std::uint8_t> spelled_byte(std::string_view spelling);

/// GPT-2's spelling of bytes: each is one printable character, such as Ġ for a space.
void append_byte_level(std::string_view bytes, std::string& out);

/// The reverse. A spelling with any other character stands for itself.
void append_spelled_bytes(std::string_view spelling, std::string& out);

}  // namespace lockstep::tokenizer
