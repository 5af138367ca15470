// Finds earlier places in a text that end like the output, so that what followed them can be
// drafted.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/token.h"

namespace lockstep::drafting {

/// Separates two texts of an index. It is never drafted.
inline constexpr Token kTextBreak = -1;

/// A place in a text that follows the same tokens as a query ends with.
struct Match {
  int position = 0;  // of the token that came next
  int length = 0;    // of what they share, up to TextIndex::kLongestMatch
};

/// A growing text that finds where a suffix has occurred, in constant time. Places that end in the
/// same n-gram are chained, the newest first, for a few sizes of n.
class TextIndex {
 public:
  static constexpr int kLongestMatch = 32;
  static constexpr std::size_t kMaxBytesPerToken = 64;  // with the slack of growing

  TextIndex() = default;
  /// Starts with the text of `base` and shares its chains, which are most of an index's cost.
  explicit TextIndex(std::shared_ptr<const TextIndex> base);

  std::span<const Token> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  /// The memory that it holds.
  std::size_t bytes() const;

  /// If it throws, nothing has changed.
  void append(std::span<const Token> tokens);
  void truncate(int size);
  void drop_oldest(int count);

  /// How many tokens before `position` equal the end of `query`.
  int match_length(int position, std::span<const Token> query) const;

  /// Calls `visit(match)` for the newest few long, middling and short matches, in that order.
  template <class Visit>
  void for_each_match(std::span<const Token> query, const Visit& visit) const {
    int too_long = kLongestMatch + 1;  // an earlier chain has had those
    for (std::size_t kind = 0; kind < chains_.size(); ++kind) {
      const int order = chains_[kind].order;
      if (std::ssize(query) < order) continue;
      int visits = 0;
      for (const TextIndex* part = this; part != nullptr; part = part->base_.get()) {
        const Chain& chain = part->chains_[kind];
        int position = chain.newest.empty() ? 0 : chain.newest[chain.bucket(query)];
        for (; visits < kVisitsPerChain && position > 0; ++visits) {
          const int length = position < size() ? match_length(position, query) : 0;
          if (length >= order && length < too_long && tokens_[position] >= 0) {
            visit(Match{position, length});
          }
          position = chain.older[position - part->base_size_];
        }
      }
      too_long = order;
    }
  }

 private:
  static constexpr int kVisitsPerChain = 24;

  struct Chain {
    int order = 0;
    std::vector<std::int32_t> newest;  // a position for each bucket; 0 is none
    std::vector<std::int32_t>
        older;  // for each position past the base, the one before it in its bucket

    std::size_t bucket(std::span<const Token> text) const;
  };

  void link(int position);
  /// Chains the positions past the base anew, with room for `more` tokens.
  void rebuild(std::size_t more);
  /// For when the text no longer starts with the base's.
  void rebuild_without_base();

  std::vector<Token> tokens_;  // the base's too
  std::shared_ptr<const TextIndex> base_;
  int base_size_ = 0;
  std::array<Chain, 3> chains_ = {{{.order = 6}, {.order = 2}, {.order = 1}}};
};

/// A hash of a few tokens, in which every bit depends on all of them.
inline std::uint64_t hash_tokens(std::span<const Token> tokens, std::uint64_t seed = 0) {
  for (const Token token : tokens) {
    seed = (seed + static_cast<std::uint32_t>(token) + 1) * 0x9E3779B97F4A7C15;
    seed ^= seed >> 32;
  }
  return seed;
}

/// The last `count` tokens, or all there are.
inline std::span<const Token> tail(std::span<const Token> tokens, std::size_t count) {
  return tokens.last(std::min(count, tokens.size()));
}

/// The position that the output is being copied from. A suffix match alone cannot tell the repeated
/// parts of a file apart, and finds nothing just after an edit. A cursor handles both.
struct Cursor {
  /// How far past the cursor a copy is expected to resume after an edit.
  static constexpr int kNear = 48;

  int position = 0;  // of the token that the copy would go on with
  int run = 0;       // tokens copied, less something for each edit; 0 is no cursor
  int misses = 0;    // tokens since the output left the text

  bool near(int place) const { return run > 0 && place >= position && place <= position + kNear; }

  /// Moves past the last token of `output`, and looks for its place again if that differs.
  void follow(const TextIndex& text, std::span<const Token> output);
};

}  // namespace lockstep::drafting
