#include "tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <string>

#include "text/unicode.h"

namespace lockstep::tokenizer {
namespace {

// Falls as the score rises.
std::uint32_t score_priority(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score == 0 ? 0.0f : score);
  return (bits >> 31) != 0 ? bits : bits ^ 0x7FFFFFFF;
}

constexpr auto kLaterCandidate = [](const auto& a, const auto& b) { return a.order > b.order; };

}  // namespace

std::optional<Merge> find_merge(const Vocabulary& vocabulary, std::string_view left,
                                std::string_view right) {
  const std::optional<Token> first = vocabulary.find(left);
  const std::optional<Token> second = vocabulary.find(right);
  const std::optional<Token> result = vocabulary.find(std::string(left).append(right));
  if (!first || !second || !result) return std::nullopt;
  return Merge{*first, *second, *result};
}

Bpe::Bpe(const Vocabulary& vocabulary, const WordModel& model)
    : vocabulary_(vocabulary),
      model_(model),
      merge_slots_(std::bit_ceil(2 * model.merges.size() + 1)) {
  for (std::uint32_t rank = 0; rank < model.merges.size(); ++rank) {
    const Merge& merge = model.merges[rank];
    if (is_control(vocabulary.kind(merge.result))) continue;
    merge_slots_[merge_slot(merge.left, merge.right)] = rank + 1;
  }
  for (char32_t code = 0; code < low_characters_.size(); ++code) {
    std::string character;
    text::append_character(code, character);
    low_characters_[code] = vocabulary.find_ordinary(character).value_or(kNoToken);
  }
  byte_tokens_.fill(kNoToken);
  for (std::size_t byte = 0; model.byte_fallback && byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary.find(byte_spelling(byte)).value_or(kNoToken);
  }
}

std::size_t Bpe::merge_slot(Token left, Token right) const {
  const std::uint64_t pair = static_cast<std::uint64_t>(left) << 24 ^ right;
  const std::size_t mask = merge_slots_.size() - 1;
  for (std::size_t at = (pair * 0x9E3779B97F4A7C15 >> 36) & mask;; at = (at + 1) & mask) {
    if (merge_slots_[at] == 0) return at;
    const Merge& merge = model_.merges[merge_slots_[at] - 1];
    if (merge.left == left && merge.right == right) return at;
  }
}

bool Bpe::has_bytes(std::string_view character) const {
  return std::none_of(character.begin(), character.end(),
                      [&](std::uint8_t byte) { return byte_tokens_[byte] == kNoToken; });
}

Token Bpe::character_token(std::string_view character, char32_t code) const {
  return code < low_characters_.size() ? low_characters_[code]
                                       : vocabulary_.find_ordinary(character).value_or(kNoToken);
}

// Windows overlap, so the dropped characters before the offset `counted` are not counted again.
void Bpe::start_symbols(std::string_view word, text::Range window, std::size_t counted,
                        Scratch& scratch) const {
  auto& symbols = scratch.symbols;
  symbols.clear();
  for (std::uint32_t begin = window.begin, end = 0; begin < window.end; begin = end) {
    const auto [code, length] = text::character_at(word, begin);
    end = begin + length;
    const std::string_view character = word.substr(begin, length);
    const Token token = character_token(character, code);
    // The references leave such a character out, and its neighbours may then merge.
    if (token == kNoToken && !model_.unknown && !has_bytes(character)) {
      scratch.dropped_characters += begin >= counted ? 1 : 0;
      continue;
    }
    const auto index = static_cast<std::int32_t>(symbols.size());
    symbols.push_back({token, begin, end, index - 1, index + 1});
  }
  if (!symbols.empty()) symbols.back().next = -1;
}

void Bpe::offer_pair(std::string_view word, std::int32_t left, Scratch& scratch) const {
  if (left < 0 || scratch.symbols[left].next < 0) return;
  const Scratch::Symbol& first = scratch.symbols[left];
  const Scratch::Symbol& second = scratch.symbols[first.next];
  std::uint64_t priority = 0;
  Token result = kNoToken;
  if (model_.type == WordModel::Type::ranked_merges) {
    priority = merge_slots_[merge_slot(first.token, second.token)];
    if (priority == 0) return;
    result = model_.merges[priority - 1].result;
  } else {
    const std::string_view joined = word.substr(first.begin, second.end - first.begin);
    result = vocabulary_.find_ordinary(joined).value_or(kNoToken);
    if (result == kNoToken) return;
    priority = score_priority(model_.scores[result]);
  }
  scratch.heap.push_back({priority << 32 | left, second.end, result});
  std::push_heap(scratch.heap.begin(), scratch.heap.end(), kLaterCandidate);
}

void Bpe::merge_symbols(std::string_view word, Scratch& scratch) const {
  auto& symbols = scratch.symbols;
  for (std::size_t left = 0; left < symbols.size(); ++left) offer_pair(word, left, scratch);
  while (!scratch.heap.empty()) {
    std::pop_heap(scratch.heap.begin(), scratch.heap.end(), kLaterCandidate);
    const Scratch::Candidate best = scratch.heap.back();
    scratch.heap.pop_back();
    const auto left = static_cast<std::int32_t>(best.order & UINT32_MAX);
    Scratch::Symbol& first = symbols[left];
    if (first.begin == first.end || first.next < 0 || symbols[first.next].end != best.end) continue;
    Scratch::Symbol& second = symbols[first.next];
    first.token = best.result;
    first.end = second.end;
    first.next = second.next;
    second.begin = second.end;
    if (first.next >= 0) symbols[first.next].previous = left;
    offer_pair(word, first.previous, scratch);
    offer_pair(word, left, scratch);
  }
}

// Each window starts at a token some way before the end of what is merged. If it gives that same
// token first, the two encodings join into the encoding of the whole: the first merge across either
// edge of the shared token would also have been made in the part that holds that edge. Otherwise
// the new text reaches further back than that, and the window is tried again from an earlier token.
void Bpe::merge_windows(std::string_view word, std::size_t window_bytes, Scratch& scratch) const {
  auto& merged = scratch.merged;
  merged.clear();
  std::size_t overlap = 4;  // in tokens
  for (std::size_t done = 0, counted = 0; done < word.size();) {
    const std::size_t kept = merged.size() > overlap ? merged.size() - overlap : 0;
    const std::size_t begin = kept == 0 ? 0 : merged[kept].begin;
    // Advancing by at least the overlap keeps the total work linear.
    std::size_t end = std::min(word.size(), done + std::max(window_bytes, done - begin));
    while (end < word.size() && text::is_continuation_byte(word[end])) ++end;
    start_symbols(word, {begin, end}, counted, scratch);
    counted = std::max(counted, end);
    merge_symbols(word, scratch);

    if (kept > 0) {
      const Scratch::Symbol& first = scratch.symbols.front();
      if (first.next < 0 || scratch.symbols[first.next].begin != merged[kept + 1].begin) {
        overlap *= 2;
        continue;
      }
    }
    merged.resize(kept);
    for (const Scratch::Symbol& symbol : scratch.symbols) {
      if (symbol.begin != symbol.end) merged.push_back({symbol.token, symbol.begin});
    }
    done = end;
  }
}

void Bpe::emit_symbols(std::string_view word, Scratch& scratch, std::vector<Token>& out) const {
  bool after_unknown = false;
  for (const Scratch::Merged& symbol : scratch.merged) {
    // A symbol without a token is a single character.
    const std::string_view text =
        word.substr(symbol.begin, text::character_at(word, symbol.begin).length);
    const bool unknown = symbol.token == kNoToken && !has_bytes(text);
    if (symbol.token != kNoToken) {
      out.push_back(symbol.token);
    } else if (!unknown) {
      encode_bytes(text, scratch, out);
    } else if (model_.unknown && !(after_unknown && model_.fuse_unknown)) {
      out.push_back(*model_.unknown);
    }
    after_unknown = unknown;
  }
}

void Bpe::encode_bytes(std::string_view character, Scratch& scratch,
                       std::vector<Token>& out) const {
  if (!has_bytes(character)) {
    ++scratch.dropped_characters;
    return;
  }
  for (const std::uint8_t byte : character) out.push_back(byte_tokens_[byte]);
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& out,
                 std::size_t window_bytes) const {
  if (model_.ignore_merges) {
    if (const std::optional<Token> whole = vocabulary_.find_ordinary(word)) {
      return out.push_back(*whole);
    }
  }
  merge_windows(word, window_bytes, scratch);
  emit_symbols(word, scratch, out);
}

std::size_t Bpe::least_tokens(std::string_view word) const {
  std::array<bool, 256> occurs{};
  std::size_t spelled_bytes = 0;  // of the characters that are neither dropped nor unknown
  for (std::size_t at = 0; at < word.size();) {
    const auto [code, length] = text::character_at(word, at);
    const std::string_view character = word.substr(at, length);
    for (const std::uint8_t byte : character) occurs[byte] = true;
    if (has_bytes(character) || character_token(character, code) != kNoToken) {
      spelled_bytes += length;
    }
    at += length;
  }
  std::size_t longest = 1;  // of the tokens that could be part of this word
  for (Token token = 0; vocabulary_.contains(token); ++token) {
    const std::string_view spelling = vocabulary_.spelling(token);
    if (spelling.size() > longest &&
        std::ranges::all_of(spelling, [&](std::uint8_t byte) { return occurs[byte]; })) {
      longest = spelling.size();
    }
  }
  return spelled_bytes / longest;
}

}  // namespace lockstep::tokenizer
