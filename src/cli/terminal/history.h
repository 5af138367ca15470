// The entries that were typed in earlier chats, in a private file in the user's state folder.
//
// The file's first line is "lockstep history 1", and each further line is an entry as a JSON
// string.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::cli {

/// A file that cannot be used costs one warning, and is then left alone.
class HistoryFile {
 public:
  static constexpr int kMaxEntries = 1000;

  /// Nothing is read or kept if `is_on` is false, or if LOCKSTEP_NO_HISTORY is set.
  explicit HistoryFile(bool is_on);

  /// From the oldest.
  std::vector<std::string> read();
  /// Keeps what other chats have added in the meantime. The oldest entries make room.
  void add(const std::string& entry);

 private:
  void give_up(const std::exception& error);

  std::filesystem::path path_;  // empty when there is none to use
};

}  // namespace lockstep::cli
