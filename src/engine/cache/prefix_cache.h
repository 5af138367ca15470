#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "engine/cache/state.h"
#include "engine/options.h"

namespace lockstep::engine {

/// States that nobody feeds, each with the tokens that it holds. The runner shares their pages with
/// each other and with running sequences, so a flat list is enough.
///
/// Many entries may start with the same long prompt. So the entries are also kept sorted by key,
/// with the length that each has in common with its neighbour. A search compares tokens with only a
/// few entries, and derives from those lengths what it has in common with all the others.
class PrefixCache {
 public:
  /// Bounds the time of a search, which looks at every entry.
  static constexpr std::size_t kMaxEntries = 512;

  struct Entry {
    model::Salt salt;
    std::vector<Token> tokens;
    State state;
    bool unsaved = false;  // the cache folder should get it
    int common = 0;        // with the key of the last search

    StateKey key() const { return {salt, tokens}; }
  };

  PrefixCache(const CheckpointOptions& checkpoints, bool cuts_anywhere);

  /// The entry that gives the longest prefix of `key`, which then counts as used.
  Reuse find(const StateKey& key);
  /// The most leading tokens that any entry has in common with `key`, usable or not.
  int longest_common(const StateKey& key);
  /// The entries that a file for `key` should hold, the longest first: the best for all of its
  /// tokens, and the checkpoints on the way.
  std::vector<Reuse> chain(const StateKey& key);

  /// Drops what the new entry makes redundant, and the checkpoints before it that are over their
  /// limits. If it throws, nothing has changed.
  void insert(Entry entry);
  /// Drops the least recently used entry, if there is one.
  bool evict();
  void clear();

  /// The most recently used of the unsaved entries, or null.
  Entry* newest_unsaved();
  std::size_t size() const { return entries_.size(); }
  std::size_t token_bytes() const;
  std::uint64_t evictions() const { return evictions_; }
  std::uint64_t compared_tokens() const { return compared_tokens_; }

 private:
  using Position = std::list<Entry>::iterator;

  struct Sorted {
    Position entry;
    int common_with_previous;
  };

  /// Sets every entry's `common`, and returns the key's place in `sorted_`.
  std::size_t measure(const StateKey& key);
  void erase(Position entry);
  void touch(Position entry) { entries_.splice(entries_.begin(), entries_, entry); }
  void limit_checkpoints(std::vector<Position> chain);

  CheckpointOptions checkpoints_;
  bool cuts_anywhere_;
  std::list<Entry> entries_;    // the most recently used first
  std::vector<Sorted> sorted_;  // by key
  std::uint64_t evictions_ = 0;
  std::uint64_t compared_tokens_ = 0;
};

}  // namespace lockstep::engine
