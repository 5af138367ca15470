#include "tokenizer/unigram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/unicode.h"

namespace lockstep::tokenizer {
namespace {

// A unit of the trie is a value, marked by the top bit, or else a node. A node's child for a byte
// is at the node's own index XOR its offset XOR that byte, and its leaf is the child for zero.
constexpr std::uint32_t kValueBit = 1U << 31;
constexpr std::uint32_t kHasLeafBit = 1U << 8;

std::uint32_t unit_label(std::uint32_t unit) { return unit & (kValueBit | 0xFF); }
std::size_t unit_offset(std::uint32_t unit) {
  return (unit >> 10) << ((unit & 0x200) != 0 ? 8 : 0);
}

[[noreturn]] void refuse_character_map(std::string_view fault) {
  fail(ErrorKind::invalid_file, "the precompiled character map is damaged: {}", fault);
}

// An unknown character scores this much below the least likely token.
constexpr double kUnknownPenalty = 10;
constexpr std::uint16_t kUnknownPiece = 0x8000;  // a flag beside a piece's length

std::uint64_t extend_prefix_hash(std::uint64_t hash, char byte) {
  hash = (hash + 1 + static_cast<std::uint8_t>(byte)) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

}  // namespace

CharacterMap::CharacterMap(std::string bytes) : bytes_(std::move(bytes)) {
  static_assert(std::endian::native == std::endian::little);
  std::uint32_t trie_bytes = 0;
  if (bytes_.size() < sizeof trie_bytes) refuse_character_map("it has no header");
  std::memcpy(&trie_bytes, bytes_.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes_.size() - sizeof trie_bytes) {
    refuse_character_map(
        fmt::format("it has {} bytes, and its trie {}", bytes_.size(), trie_bytes));
  }
  units_ = trie_bytes / 4;
  const std::string_view texts = replacements();
  if (valid_utf8_length(texts) < texts.size()) refuse_character_map("a replacement is not UTF-8");
  for (std::size_t node = 0; node < units_; ++node) {
    if ((unit(node) & (kValueBit | kHasLeafBit)) != kHasLeafBit) continue;
    const std::size_t leaf = node ^ unit_offset(unit(node));
    const std::size_t start = leaf < units_ ? unit(leaf) & ~kValueBit : texts.size();
    if (start >= texts.size() || text::is_continuation_byte(texts[start]) ||
        texts.substr(start, kMaxUnigramPieceBytes + 1).find('\0') == std::string_view::npos) {
      refuse_character_map(fmt::format("node {} leads to no replacement of at most {} bytes", node,
                                       kMaxUnigramPieceBytes));
    }
  }
}

std::uint32_t CharacterMap::unit(std::size_t index) const {
  std::uint32_t value = 0;
  std::memcpy(&value, bytes_.data() + 4 + 4 * index, sizeof value);
  return value;
}

std::string_view CharacterMap::replacements() const {
  return std::string_view(bytes_).substr(4 + 4 * units_);
}

// The replacement for the shortest entry that `text` starts with.
std::optional<std::string_view> CharacterMap::shortest_match(std::string_view text) const {
  std::size_t children = unit_offset(unit(0));
  for (const std::uint8_t byte : text) {
    const std::size_t node = children ^ byte;
    if (byte == 0 || node >= units_ || unit_label(unit(node)) != byte) break;
    children = node ^ unit_offset(unit(node));
    if ((unit(node) & kHasLeafBit) == 0) continue;
    const std::string_view rest = replacements().substr(unit(children) & ~kValueBit);
    return rest.substr(0, rest.find('\0'));
  }
  return std::nullopt;
}

// This follows the `tokenizers` package, which the embedders were trained with. A short grapheme
// cluster is replaced whole by the first entry that it starts with, and any other cluster one
// character at a time. SentencePiece itself takes the longest entry at each place.
std::string CharacterMap::apply(std::string_view text, std::size_t limit) const {
  constexpr std::size_t short_cluster_bytes = 5;
  std::string out;
  out.reserve(text.size());
  while (!text.empty() && out.size() <= limit) {
    std::string_view cluster = text.substr(0, text::grapheme_length(text));
    text.remove_prefix(cluster.size());
    if (cluster.size() <= short_cluster_bytes) {
      if (const std::optional<std::string_view> whole = shortest_match(cluster)) {
        out += *whole;
        continue;
      }
    }
    while (!cluster.empty() && out.size() <= limit) {
      const std::string_view character = cluster.substr(0, text::character_at(cluster, 0).length);
      out += shortest_match(character).value_or(character);
      cluster.remove_prefix(character.size());
    }
  }
  return out;
}

Unigram::Unigram(const Vocabulary& vocabulary, const WordModel& model)
    : vocabulary_(vocabulary),
      model_(model),
      prefixes_(std::bit_ceil(8 * std::min<std::size_t>(vocabulary.bytes() + 1, 1 << 24))) {
  std::optional<float> least;
  for (Token token = 0; vocabulary.contains(token); ++token) {
    if (vocabulary.kind(token) == TokenKind::unused) continue;
    const std::string_view spelling = vocabulary.spelling(token);
    const float score = model.scores[token];
    if (!std::isfinite(score)) {
      fail(ErrorKind::invalid_file, "the tokenizer gives token {} the score {}", token, score);
    }
    if (spelling.size() > kMaxUnigramPieceBytes) {
      fail(ErrorKind::limit_exceeded, "token {} has {} bytes; the limit for Unigram is {}", token,
           spelling.size(), kMaxUnigramPieceBytes);
    }
    least = std::min(least.value_or(score), score);
    longest_ = std::max(longest_, spelling.size());
    std::uint64_t hash = 0;
    for (const char byte : spelling) {
      hash = extend_prefix_hash(hash, byte);
      prefixes_[hash & (prefixes_.size() - 1)] = true;
    }
  }
  unknown_score_ = least.value_or(0) - kUnknownPenalty;
}

// Of two paths with the same sum, the one whose last piece is longer wins, as in the references.
void Unigram::find_best_paths(std::string_view word, Scratch& scratch) const {
  scratch.last_piece.assign(word.size() + 1, 0);
  scratch.sums.resize(std::bit_ceil(longest_ + 1));
  const auto sum_at = [&](std::size_t offset) -> double& {
    return scratch.sums[offset & (scratch.sums.size() - 1)];
  };
  sum_at(0) = 0;
  for (std::size_t begin = 0; begin < word.size();) {
    const auto offer = [&](std::size_t length, double score, std::uint16_t flag) {
      const double sum = sum_at(begin) + score;
      if (scratch.last_piece[begin + length] != 0 && sum <= sum_at(begin + length)) return;
      scratch.last_piece[begin + length] = static_cast<std::uint16_t>(length | flag);
      sum_at(begin + length) = sum;
    };
    const std::size_t character = text::character_at(word, begin).length;
    bool is_known = false;
    std::uint64_t hash = 0;
    for (std::size_t end = begin + 1; end <= std::min(begin + longest_, word.size()); ++end) {
      hash = extend_prefix_hash(hash, word[end - 1]);
      if (end < word.size() && text::is_continuation_byte(word[end])) continue;
      if (!prefixes_[hash & (prefixes_.size() - 1)]) break;
      if (const auto token = vocabulary_.find_ordinary(word.substr(begin, end - begin))) {
        offer(end - begin, model_.scores[*token], 0);
        is_known |= end - begin == character;
      }
    }
    if (!is_known) offer(character, unknown_score_, kUnknownPiece);
    begin += character;
  }
}

// A run of unknown characters is its byte tokens if the model has them all, or else one token.
void Unigram::append_unknown_reversed(std::string_view run, std::vector<Token>& out) const {
  const std::size_t first = out.size();
  for (std::size_t at = run.size(); model_.byte_fallback && at-- > 0;) {
    const std::optional<Token> token = vocabulary_.find(byte_spelling(run[at]));
    if (!token) break;
    out.push_back(*token);
  }
  if (out.size() - first == run.size()) return;
  out.resize(first);
  if (!model_.unknown) {
    fail(ErrorKind::invalid_argument,
         "the vocabulary cannot spell \"{:.80}\" and has no unknown token", run);
  }
  out.push_back(*model_.unknown);
}

void Unigram::encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const {
  find_best_paths(word, scratch);
  const auto first = static_cast<std::ptrdiff_t>(out.size());
  for (std::size_t end = word.size(), begin = end; end > 0; end = begin) {
    while ((scratch.last_piece[begin] & kUnknownPiece) != 0) {
      begin -= scratch.last_piece[begin] ^ kUnknownPiece;
    }
    if (begin < end) {
      append_unknown_reversed(word.substr(begin, end - begin), out);
      continue;
    }
    begin -= scratch.last_piece[end];
    if (const auto token = vocabulary_.find(word.substr(begin, end - begin))) out.push_back(*token);
  }
  std::reverse(out.begin() + first, out.end());
}

}  // namespace lockstep::tokenizer
