#include "grammar/lexer/token_index.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>

#include "lockstep/constraint.h"

namespace lockstep::grammar {
namespace {

/// The number of characters in `piece`, if all are of the slice's class.
std::optional<std::size_t> slice_chars(const Slice& slice, std::string_view piece) {
  std::size_t count = 0;
  for (std::size_t at = 0; at < piece.size(); ++count) {
    const auto lead = static_cast<std::uint8_t>(piece[at++]);
    if (slice.ascii.has(lead)) continue;
    Utf8Tail tail = utf8_tail(lead);
    if (!slice.non_ascii || tail.size == 0) return std::nullopt;
    for (; tail.size > 0 && at < piece.size(); tail = {.size = tail.size - 1}) {
      const auto byte = static_cast<std::uint8_t>(piece[at++]);
      if (byte < tail.first_low || byte > tail.first_high) return std::nullopt;
    }
  }
  return count;
}

Slice make_slice(Slice slice, std::span<const TokenTrie::Entry> entries, std::size_t words) {
  slice.masks.assign(kSliceChars + 1, std::vector<std::uint64_t>(words));
  std::vector<TokenTrie::Entry> rest;
  for (const TokenTrie::Entry& entry : entries) {
    const auto count = slice_chars(slice, entry.piece);
    if (count && *count <= kSliceChars) {
      allow_token(slice.masks[*count], entry.token);
    } else {
      rest.push_back(entry);
    }
  }
  for (std::size_t n = 1; n <= kSliceChars; ++n) allow_all(slice.masks[n], slice.masks[n - 1]);
  slice.rest = TokenTrie(rest);
  return slice;
}

bool is_text_token(const tokenizer::Tokenizer& tokenizer, Token token) {
  const tokenizer::TokenKind kind = tokenizer.kind(token);
  const std::string_view piece = tokenizer.piece(token);
  return kind != tokenizer::TokenKind::control && kind != tokenizer::TokenKind::unknown &&
         !piece.empty() && piece.front() != '\0' && !tokenizer.is_end(token);
}

}  // namespace

std::optional<Token> single_token(const tokenizer::Tokenizer& tokenizer, std::string_view text) {
  const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = false});
  if (tokens.empty() || tokenizer.piece(tokens.back()) != text) return std::nullopt;
  return tokens.back();  // Any before it are the space that encoding puts in front.
}

void allow_all(std::span<std::uint64_t> mask, std::span<const std::uint64_t> other) {
  std::transform(other.begin(), other.end(), mask.begin(), mask.begin(), std::bit_or<>{});
}

Utf8Tail utf8_tail(std::uint8_t lead) {
  switch (lead) {
    case 0xe0: return {.first_low = 0xa0, .size = 2};
    case 0xed: return {.first_high = 0x9f, .size = 2};
    case 0xf0: return {.first_low = 0x90, .size = 3};
    case 0xf4: return {.first_high = 0x8f, .size = 3};
    default:
      return {.size = lead < 0xc2 || lead > 0xf4 ? 0 : lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3};
  }
}

TokenTrie::TokenTrie(std::span<const Entry> entries) : nodes_(1) {
  struct Pending {
    std::uint32_t node;
    std::size_t depth;
    std::span<const Entry> below;
  };
  // Nodes are laid out in the order that a walk with a stack visits them.
  for (std::vector<Pending> stack{{kRoot, 0, entries}}; !stack.empty();) {
    auto [node, depth, below] = stack.back();
    stack.pop_back();
    if (!below.empty() && below.front().piece.size() == depth) {
      nodes_[node].token = below.front().token;
      below = below.subspan(1);
    }
    nodes_[node].first_child = static_cast<std::uint32_t>(nodes_.size());
    while (!below.empty()) {
      const char byte = below.front().piece[depth];
      std::size_t count = 1;
      while (count < below.size() && below[count].piece[depth] == byte) ++count;
      stack.push_back({static_cast<std::uint32_t>(nodes_.size()), depth + 1, below.first(count)});
      nodes_.push_back({.byte = static_cast<std::uint8_t>(byte)});
      ++nodes_[node].child_count;
      below = below.subspan(count);
    }
  }
  nodes_.shrink_to_fit();
}

TokenIndex::TokenIndex(const tokenizer::Tokenizer& tokenizer)
    : tokenizer_(tokenizer), text_mask_(mask_words(tokenizer.size())) {
  std::vector<TokenTrie::Entry> all;
  for (Token token = 0; token < static_cast<Token>(tokenizer.size()); ++token) {
    if (!is_text_token(tokenizer, token)) continue;
    allow_token(text_mask_, token);
    all.push_back({tokenizer_.piece(token), token});
    longest_piece_ = std::max(longest_piece_, all.back().piece.size());
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const auto& left, const auto& right) { return left.piece < right.piece; });
  std::vector<TokenTrie::Entry> entries;
  for (const TokenTrie::Entry& entry : all) {
    if (!entries.empty() && entries.back().piece == entry.piece) {
      twins_.emplace_back(entries.back().token, entry.token);
    } else {
      entries.push_back(entry);
    }
  }
  trie_ = TokenTrie(entries);

  constexpr ByteSet kLower = ByteSet::range('a', 'z');
  constexpr ByteSet kLetters = kLower | ByteSet::range('A', 'Z');
  constexpr ByteSet kInString = ByteSet::range(0x20, 0x7e) & ~ByteSet::of("\"\\");
  for (const Slice& slice :
       {Slice{.ascii = kInString, .non_ascii = true}, Slice{.ascii = kLetters | ByteSet::of(" ")},
        Slice{.ascii = kLetters}, Slice{.ascii = kLower}}) {
    slices_.push_back(make_slice(slice, entries, text_mask_.size()));
  }
}

bool TokenIndex::is_text(Token token) const { return mask_allows(text_mask_, token); }

}  // namespace lockstep::grammar
