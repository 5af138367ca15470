#include "base/temporary_folder.h"

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"

namespace lockstep {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "lockstep-XXXXXX";
  if (error) fail(ErrorKind::io, "cannot use the folder for temporary files: {}", error.message());
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("make", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lockstep
