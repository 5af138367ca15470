// A folder for temporary files that cleans up after itself.
#pragma once

#include <filesystem>
#include <list>
#include <optional>
#include <string_view>

#include "os/temporary_name.h"

namespace lockstep {

/// A fresh folder among the system's temporary files, which only the user can enter. It is removed
/// with this object, along with the files that file() has named.
class TemporaryFolder {
 public:
  TemporaryFolder();

  /// The path for a file in the folder.
  const std::filesystem::path& file(std::string_view name);

 private:
  /// Makes a folder with a name of its own in `parent`, and sets `folder_`.
  void make_in(const std::filesystem::path& parent);

  std::optional<TemporaryName> folder_;
  std::list<TemporaryName> files_;
};

}  // namespace lockstep
