// The key that names a model state, and the comparisons that the caches search with.
#pragma once

#include <algorithm>
#include <compare>
#include <span>

#include "model/media.h"
#include "model/salt.h"
#include "model/state.h"

namespace lockstep::engine {

using model::State;

/// For one runner, a state depends on nothing but its key. The salt separates tenants and adapters:
/// a sequence may start from another's state only if their salts are equal.
struct StateKey {
  model::Salt salt;
  std::span<const Token> tokens;
  /// The chunks of a prompt that is to go on from the state that it finds.
  std::span<const model::PlacedChunk> media;

  StateKey first(std::size_t count) const { return {salt, tokens.first(count), media}; }

  /// How many of `common` equal tokens prove equal state. A part of a chunk does not: its tokens
  /// may hold too little of the digest, and its rows may depend on those after them.
  int reusable(int common) const {
    const model::PlacedChunk* cut = model::chunk_at(media, common);
    return cut != nullptr ? cut->start : common;
  }
};

/// A borrowed state, and the length of the prefix that can be reused from it.
struct Reuse {
  const State* state = nullptr;
  int length = 0;

  /// Takes the other state instead if more of its first `common` tokens can be kept.
  void consider(const State& other, int common) {
    if (common <= length) return;
    if (const int kept = other.keepable(common); kept > length) *this = {&other, kept};
  }

  /// A fork of the state, truncated to `length`. Without a state, it is an empty sequence.
  State copy(model::Runner& runner) const {
    if (state == nullptr) return State(runner);
    State result = state->fork();
    result.truncate(length);
    return result;
  }
};

/// Runners count tokens in ints, and no list here is longer than their context.
inline int count(std::span<const Token> tokens) { return static_cast<int>(tokens.size()); }

inline int common_prefix(std::span<const Token> a, std::span<const Token> b) {
  // std::equal compares a block with memcmp, which is several times as fast as std::mismatch.
  constexpr std::size_t kBlock = 256;
  const std::size_t size = std::min(a.size(), b.size());
  std::size_t at = 0;
  while (at + kBlock <= size && std::equal(&a[at], &a[at] + kBlock, &b[at])) at += kBlock;
  while (at < size && a[at] == b[at]) ++at;
  return static_cast<int>(at);
}

/// Keys with different salts have nothing in common.
inline int common_prefix(const StateKey& a, const StateKey& b) {
  return a.salt == b.salt ? common_prefix(a.tokens, b.tokens) : 0;
}

/// Orders keys by salt, and then as a dictionary orders words. In a list that is sorted like this,
/// a key has the most tokens in common with one of its two neighbours.
inline std::strong_ordering operator<=>(const StateKey& a, const StateKey& b) {
  if (a.salt != b.salt) return a.salt <=> b.salt;
  const int common = common_prefix(a.tokens, b.tokens);
  const bool one_ends = common == count(a.tokens) || common == count(b.tokens);
  return one_ends ? a.tokens.size() <=> b.tokens.size() : a.tokens[common] <=> b.tokens[common];
}

inline bool starts_with(std::span<const Token> tokens, std::span<const Token> prefix) {
  return prefix.size() <= tokens.size() && std::equal(prefix.begin(), prefix.end(), tokens.begin());
}

}  // namespace lockstep::engine
