// Temporary files and folders that must not outlast the process, even when a signal ends it.
#pragma once

#include <atomic>
#include <filesystem>

namespace lockstep {

/// Removes the file or empty folder at a path, if there is one, when it is destroyed.
class TemporaryName {
 public:
  using Character = std::filesystem::path::value_type;

  explicit TemporaryName(std::filesystem::path path);
  ~TemporaryName();
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;

  const std::filesystem::path& path() const { return path_; }

  /// Removes them all, for a process that is about to end. A signal handler may call this, with
  /// functions that are safe there and that return 0 if they succeed.
  static void remove_all(int (*remove_file)(const Character*),
                         int (*remove_folder)(const Character*));

 private:
  std::filesystem::path path_;
  std::atomic<Character*>* slot_ = nullptr;  // where the signal handler finds a copy of the path
};

/// From now on, a signal that ends the process first removes every TemporaryName's file. Only a
/// program may call this, since the library leaves its host's signals alone.
void remove_temporaries_on_signal();

}  // namespace lockstep
