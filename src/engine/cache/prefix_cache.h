// The prefix cache keeps model states in memory, so that a prompt which starts like an earlier text
// is evaluated only from where they differ.
//
// An entry is a fork of a sequence. It shares its KV pages with other entries and with running
// sequences, so a flat list is enough and no radix tree is needed. A state of plain attention can
// be truncated to any length, so one entry serves all its prefixes. Recurrent and sliding-window
// states cannot. For those models the engine also inserts checkpoints: forks taken partway through
// a prompt, at the lengths that plan_checkpoints() picks.
#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "engine/cache/state.h"
#include "engine/options.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

/// Many entries may start with the same long prompt. So the entries are also kept sorted by key,
/// each with the length that it shares with its neighbour. A search compares tokens with only a few
/// entries, and derives from those lengths what the key shares with all the others.
class PrefixCache {
 public:
  /// Bounds the time of a search, which looks at every entry. The owner evicts the others.
  static constexpr std::size_t kMaxEntries = 512;

  struct Entry {
    model::Salt salt;
    std::vector<Token> tokens;
    State state;
    bool unsaved = false;  // not yet written to the cache folder
    /// A checkpoint in a prompt that ends with the user's words. At the next question, many
    /// templates drop the thinking of all the turns since, so the prompt changes from there on.
    bool in_question = false;
    /// It was inserted unsaved, or is a checkpoint of such an entry, and the owner has yet to
    /// decide whether its eviction calls for a file.
    bool may_spill = false;
    int common = 0;  // tokens shared with the key of the last search

    StateKey key() const { return {salt, tokens}; }
  };

  PrefixCache(const CheckpointOptions& checkpoints, bool cuts_anywhere);

  /// The entry that gives the longest prefix of `key`, which then counts as used.
  Reuse find(const StateKey& key);
  /// The most leading tokens that any entry has in common with `key`, usable or not.
  int longest_common(const StateKey& key);
  /// The states to save in a file for `key`, longest first: the best match, and then the
  /// checkpoints before it. None counts as used.
  std::vector<Reuse> chain(const StateKey& key);

  /// Also drops the entries that the new one makes redundant, and earlier checkpoints of the same
  /// text that exceed their limits. If it throws, nothing has changed.
  void insert(Entry entry);
  /// Drops the least recently used entry, if there is one.
  bool evict();
  void clear();

  /// The most recently used of the unsaved entries, or null.
  Entry* newest_unsaved();
  /// The longest unsaved entry that starts with `key`, or null.
  Entry* longest_unsaved(const StateKey& key);
  /// The next to be evicted, or null.
  Entry* oldest() { return entries_.empty() ? nullptr : &entries_.back(); }
  /// The first entry that may spill, among those that evicting this many tokens, and this many
  /// entries, would drop.
  Entry* next_to_spill(std::int64_t tokens, std::int64_t entries);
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
  std::pair<Reuse, Position> best_for(const StateKey& key);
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

/// The positions where a run of special tokens, and any white space after it, ends. In ChatML that
/// is where a role's name starts, which is the last position that an edit of that message leaves
/// unchanged.
std::vector<int> message_boundaries(const tokenizer::Tokenizer& tokenizer,
                                    std::span<const Token> prompt);

/// The lengths, ascending, at which to take checkpoints while evaluating `prompt` from position
/// `resume`. `common` is how many tokens it shares with the most similar entry in the cache.
std::vector<int> plan_checkpoints(const tokenizer::Tokenizer& tokenizer, const StateKey& prompt,
                                  int resume, int common, const CheckpointOptions& options);

}  // namespace lockstep::engine
