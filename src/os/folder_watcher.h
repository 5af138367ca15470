// Follows a folder that other processes also write to, without listing all of it each time.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "os/folder_reader.h"

namespace lockstep {

/// The system reports changes at once, but not those that another machine makes on a network file
/// system, and none on macOS or when the user has too many watchers. So each poll also lists a few
/// more of the folder's names, round and round, and every file is seen sooner or later.
class FolderWatcher {
 public:
  /// How many names an ordinary poll lists.
  static constexpr std::size_t kListedNames = 64;

  struct News {
    std::vector<std::string> changed;  // made, written, renamed or removed since the last poll
    std::vector<std::string> listed;   // present, and perhaps known already
    /// Any file may have changed, and `listed` has every name. The first poll is like this, and so
    /// is one after the system has lost count of the changes.
    bool is_fresh_start = false;
  };

  explicit FolderWatcher(std::filesystem::path folder);

  /// Does not wait. Throws if the folder cannot be listed.
  News poll();

 private:
  void list(std::size_t most, std::vector<std::string>& listed);

  std::filesystem::path folder_;
  FolderChanges changes_;
  bool needs_fresh_start_ = true;
  std::unique_ptr<FolderReader> listing_;  // null between two rounds
};

}  // namespace lockstep
