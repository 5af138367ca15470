#include "tokenizer/vocabulary.h"

#include <array>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "text/unicode.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::uint32_t kSlotIdMask = 2 * kMaxVocabularySize - 1;

std::uint32_t slot_tag(std::uint64_t hash) { return (hash >> 32) & ~kSlotIdMask; }

void check_vocabulary_size(std::size_t count) {
  if (count <= kMaxVocabularySize) return;
  fail(ErrorKind::limit_exceeded, "the vocabulary has {} tokens; the limit is {}", count,
       kMaxVocabularySize);
}

struct ByteAlphabet {
  std::array<char16_t, 256> letters{};
  std::array<std::int16_t, 0x144> bytes{};  // By letter; -1 for one that spells no byte.
};

// Printable Latin-1 spells itself, and the other 68 bytes take U+0100 onwards.
constexpr ByteAlphabet kByteAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.bytes.fill(-1);
  char16_t spare = 0x100;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.letters[byte] = printable ? static_cast<char16_t>(byte) : spare++;
    alphabet.bytes[alphabet.letters[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

void StringTable::reserve(std::size_t count, std::size_t bytes) {
  starts_.reserve(count + 1);
  bytes_.reserve(bytes);
}

void StringTable::add(std::string_view text) {
  if (text.size() > UINT32_MAX - bytes_.size()) {
    fail(ErrorKind::limit_exceeded, "the vocabulary holds more than 4 GiB of text");
  }
  bytes_ += text;
  starts_.push_back(bytes_.size());
}

void Vocabulary::reserve(std::size_t count, std::size_t bytes) {
  check_vocabulary_size(count);
  spellings_.reserve(count, bytes);
  kinds_.reserve(count);
  resize_index(count);
}

Token Vocabulary::add(std::string_view spelling, TokenKind kind) {
  const auto token = static_cast<Token>(size());
  check_vocabulary_size(size() + 1);
  resize_index(size() + 1);
  spellings_.add(spelling);
  kinds_.push_back(kind);
  index(token);
  return token;
}

void Vocabulary::resize_index(std::size_t count) {
  if (2 * count <= slots_.size()) return;
  slots_.assign(std::bit_ceil(2 * count), 0);
  for (Token token = 0; contains(token); ++token) index(token);
}

void Vocabulary::index(Token token) {
  const std::string_view text = spelling(token);
  if (text.empty()) return;
  const std::uint64_t hash = hash_text(text);
  std::uint32_t& slot = slots_[slot_for(text, hash)];
  if (slot == 0) slot = slot_tag(hash) | (token + 1);
}

std::size_t Vocabulary::slot_for(std::string_view spelling, std::uint64_t hash) const {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
    const std::uint32_t slot = slots_[at];
    if (slot == 0) return at;
    const bool tag_agrees = (slot & ~kSlotIdMask) == slot_tag(hash);
    if (tag_agrees && spellings_[(slot & kSlotIdMask) - 1] == spelling) return at;
  }
}

std::optional<Token> Vocabulary::find(std::string_view spelling) const {
  const std::uint32_t slot = slots_[slot_for(spelling, hash_text(spelling))];
  return slot == 0 ? std::nullopt : std::optional<Token>((slot & kSlotIdMask) - 1);
}

std::optional<Token> Vocabulary::find_ordinary(std::string_view spelling) const {
  const std::optional<Token> token = find(spelling);
  const bool ordinary =
      token && (kind(*token) == TokenKind::normal || kind(*token) == TokenKind::user_defined);
  return ordinary ? token : std::nullopt;
}

std::string byte_spelling(std::uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<std::uint8_t> spelled_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>') return {};
  std::uint8_t byte = 0;
  const bool whole = std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5];
  return whole ? std::optional(byte) : std::nullopt;
}

void append_byte_level(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) {
    const char16_t letter = kByteAlphabet.letters[static_cast<std::uint8_t>(byte)];
    if (letter < 0x80) {
      out += byte;
    } else {
      out += static_cast<char>(0xC0 | letter >> 6);
      out += static_cast<char>(0x80 | (letter & 0x3F));
    }
  }
}

// A GGUF file's spellings need not be UTF-8, so this checks each byte.
void append_spelled_bytes(std::string_view spelling, std::string& out) {
  const std::size_t start = out.size();
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    std::size_t letter = static_cast<std::uint8_t>(spelling[at]);
    if (letter >= 0x80) {
      if (letter >= 0xC2) ++at;
      const bool pair =
          letter >= 0xC2 && at < spelling.size() && text::is_continuation_byte(spelling[at]);
      letter = pair ? (letter & 0x3F) << 6 | (spelling[at] & 0x3F) : SIZE_MAX;
    }
    if (letter >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[letter] < 0) {
      out.resize(start);
      out += spelling;
      return;
    }
    out += static_cast<char>(kByteAlphabet.bytes[letter]);
  }
}

}  // namespace lockstep::tokenizer
