// Finds the state files that hold a prefix of some tokens, by a few searches of a sorted set.
#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "engine/cache/state_file.h"

namespace lockstep::engine {

/// Its keys have the identity from a file's header in the place of the salt.
class StateIndex {
 public:
  struct Match {
    std::string_view name;  // valid until that file is removed
    int length = 0;         // of the prefix whose state the file can give
    int file_length = 0;    // of the file's own tokens
  };

  explicit StateIndex(bool cuts_anywhere) : cuts_anywhere_(cuts_anywhere) {}

  /// The index keeps views of the name and the header's tokens until remove().
  void add(std::string_view name, const StateHeader& header);
  /// The file need not have been added, or may have been added in part.
  void remove(std::string_view name, const StateHeader& header);

  /// A few files, among which are those that give the longest prefix of `key`.
  std::vector<Match> best_matches(const StateKey& key) const;
  /// The longest few states whose tokens are all a prefix of `key`. Of the files that hold the same
  /// state, only the shortest is listed.
  std::vector<Match> whole_prefixes(StateKey key) const;

 private:
  /// One state of one file.
  struct Entry {
    StateKey key;
    int file_length = 0;
    std::string_view name;

    /// Among equal keys the shortest file comes last, just before the place of a search.
    bool operator<(const Entry& other) const;
  };

  static Entry make_entry(std::string_view name, const StateHeader& header, int length);

  bool cuts_anywhere_;
  std::set<Entry> entries_;
};

}  // namespace lockstep::engine
