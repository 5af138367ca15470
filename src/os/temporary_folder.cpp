#include "os/temporary_folder.h"

#include "base/error.h"

namespace lockstep {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  if (error) fail(ErrorKind::io, "cannot use the folder for temporary files: {}", error.message());
  make_in(parent);
}

const std::filesystem::path& TemporaryFolder::file(std::string_view name) {
  return files_.emplace_back(folder_->path() / name).path();
}

}  // namespace lockstep
