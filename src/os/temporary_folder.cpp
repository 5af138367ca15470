#include "os/temporary_folder.h"

#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "os/file.h"

namespace lockstep {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "lockstep-XXXXXX";
  if (error) fail(ErrorKind::io, "cannot use the folder for temporary files: {}", error.message());
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("make", name);
  try {
    folder_.emplace(name);
  } catch (...) {
    std::remove(name.c_str());
    throw;
  }
}

const std::filesystem::path& TemporaryFolder::file(std::string_view name) {
  return files_.emplace_back(folder_->path() / name).path();
}

}  // namespace lockstep
