#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "engine/cache/state_index.h"
#include "os/folder_watcher.h"

namespace lockstep::engine {

/// State files that outlast the process, within a size limit. Several processes and models may
/// share a folder. It removes no file but those with names of its own making.
///
/// It reads the whole folder once, at the start, and then only follows the changes. So the cost of
/// a search or a save does not grow with the number of files.
class CacheFolder {
 public:
  /// Makes the folder, for its owner alone, if it is missing.
  CacheFolder(std::filesystem::path folder, std::uint64_t max_bytes, model::Runner& runner);

  /// What the header of a file for this salt must say.
  std::uint64_t identity(model::Salt salt) const { return salted_identity(runner_identity_, salt); }

  /// The file that gives the longest prefix of `key`, if reading it is quicker than computing
  /// what it adds to the first `known` tokens. It then counts as used.
  std::optional<std::filesystem::path> find(const StateKey& key, int known);

  /// Writes a file, unless one covers these tokens already, and removes those that it replaces.
  void save(const StateKey& key, std::span<const Reuse> states,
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

  void refresh();
  bool update(const std::string& name);
  void add(const std::string& name, Stored stored);
  void forget(Files::iterator file);
  void recheck(std::size_t count);
  void enforce_limit();

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
  model::Runner& runner_;
  std::uint64_t runner_identity_;  // worked out at load, since that reads all the weights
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
