#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "engine/options.h"
#include "engine/state.h"

namespace lockstep::engine {

/// States that nobody feeds, each with the tokens that it holds. The runner shares their pages with
/// each other and with running sequences, so a flat list is enough.
class PrefixCache {
 public:
  /// Bounds the time of a search, which compares with every entry.
  static constexpr std::size_t kMaxEntries = 512;

  struct Entry {
    model::Salt salt;
    std::vector<Token> tokens;
    State state;
    bool unsaved = false;  // the cache folder should get it

    StateKey key() const { return {salt, tokens}; }
  };

  PrefixCache(const CheckpointOptions& checkpoints, bool cuts_anywhere)
      : checkpoints_(checkpoints), cuts_anywhere_(cuts_anywhere) {}

  /// The entry that gives the longest prefix of `key`, which then counts as used.
  Reuse find(const StateKey& key);
  /// The most leading tokens that any entry has in common with `key`, usable or not.
  int longest_common(const StateKey& key) const;
  /// The entries that a file for `key` should hold, the longest first: the best for all of its
  /// tokens, and the checkpoints on the way.
  std::vector<Reuse> chain(const StateKey& key);

  /// Drops what the new entry makes redundant, and the checkpoints before it that are over their
  /// limits.
  void insert(Entry entry);
  /// Drops the least recently used entry, if there is one.
  bool evict();
  void clear() { entries_.clear(); }

  /// The most recently used of the unsaved entries, or null.
  Entry* newest_unsaved();
  std::size_t size() const { return entries_.size(); }
  std::size_t token_bytes() const;
  std::uint64_t evictions() const { return evictions_; }

 private:
  using Position = std::list<Entry>::iterator;

  void touch(Position entry) { entries_.splice(entries_.begin(), entries_, entry); }
  void limit_checkpoints(std::vector<Position> chain);

  CheckpointOptions checkpoints_;
  bool cuts_anywhere_;
  std::list<Entry> entries_;  // the most recently used first
  std::uint64_t evictions_ = 0;
};

}  // namespace lockstep::engine
