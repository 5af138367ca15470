#include "tokenizer/vocabulary.h"

#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/hash.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::uint32_t kSlotIdMask = 2 * kMaxVocabularySize - 1;

std::uint32_t slot_tag(std::uint64_t hash) { return (hash >> 32) & ~kSlotIdMask; }

void check_vocabulary_size(std::size_t count) {
  if (count <= kMaxVocabularySize) return;
  fail(ErrorKind::limit_exceeded, "the vocabulary has {} tokens; the limit is {}", count,
       kMaxVocabularySize);
}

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

}  // namespace lockstep::tokenizer
