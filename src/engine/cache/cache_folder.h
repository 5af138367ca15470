// The cache folder keeps state files on disk, so that cached prefixes outlast the process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cache/state_file.h"
#include "os/folder_watcher.h"

namespace lockstep::engine {

/// Finds the files that hold a prefix of a key, by a few searches of a sorted set. In place of a
/// salt, its keys have the identity from a file's header.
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

/// Several processes and models may share a folder. To stay within the size limit it removes the
/// least recently used state files, and never a file of another kind.
///
/// It reads the whole folder once, at the start, and then only follows the changes. So the cost of
/// a search or a save does not grow with the number of files.
class CacheFolder {
 public:
  /// Creates the folder if it is missing, with access for its owner only.
  CacheFolder(std::filesystem::path folder, std::uint64_t max_bytes, model::Runner& runner);

  /// What the header of a file for this salt must say.
  std::uint64_t identity(model::Salt salt) const { return salted_identity(runner_identity_, salt); }

  /// The file that gives the longest prefix of `key`, if reading it is quicker than computing
  /// what it adds to the first `known` tokens. It then counts as used.
  std::optional<std::filesystem::path> find(const StateKey& key, int known);

  /// Whether a file gives the state for all of `key`.
  bool holds(const StateKey& key) { return longest_match(key).length == count(key.tokens); }
  /// Whether a file for `key` would add enough tokens to what the folder has to be worth a busy
  /// engine's time. If not, the file that stands in for it counts as used.
  bool would_gain_from(const StateKey& key);

  /// Starts a file, or returns null if one covers these tokens already.
  std::unique_ptr<StateFileWriter> start_save(const StateKey& key, std::span<const Reuse> states);
  /// Writes a piece, and says whether it was the last. Then the file is in the folder, and those
  /// that it replaces are gone.
  bool continue_save(StateFileWriter& file, std::uint64_t max_bytes,
                     const std::function<bool()>& abandon);

  /// Takes a file's name without the folder.
  void remove(std::string_view name);

 private:
  /// A state file of any model, as it was when we last looked.
  struct Stored {
    std::filesystem::file_time_type used;
    std::uint64_t bytes = 0;
    StateHeader header;  // empty unless this runner can use the file
  };
  using Files = std::map<std::string, Stored, std::less<>>;

  StateKey index_key(const StateKey& key) const { return {identity(key.salt), key.tokens}; }

  StateIndex::Match longest_match(const StateKey& key);
  void mark_used(const std::string& name);
  void check_size(std::uint64_t bytes) const;
  void refresh();
  bool update(const std::string& name);
  void add(const std::string& name, Stored stored);
  void forget(Files::iterator file);
  void recheck(std::size_t count);
  void enforce_limit();

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
  model::Runner& runner_;
  std::uint64_t runner_identity_;  // computed at load, because that reads all the weights
  std::string name_prefix_;
  FolderWatcher watcher_;

  Files files_;  // by name
  std::uint64_t total_bytes_ = 0;
  std::string last_rechecked_;
  // These three hold views into `files_`.
  std::set<std::pair<std::filesystem::file_time_type, std::string_view>> by_age_;
  std::set<std::string_view> damaged_;  // the next save removes them
  StateIndex index_;
};

}  // namespace lockstep::engine
