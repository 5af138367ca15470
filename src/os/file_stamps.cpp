#include "os/file_stamps.h"

#include "base/error.h"

namespace lockstep {

FileStamps::FileStamps(const std::vector<std::filesystem::path>& paths) {
  for (const std::filesystem::path& path : paths) stamps_.push_back(read_stamp(path));
}

void FileStamps::check_unchanged() const {
  for (const Stamp& stamp : stamps_) {
    if (read_stamp(stamp.path) == stamp) continue;
    fail(ErrorKind::io, "{} changed while it was being loaded", stamp.path.string());
  }
}

FileStamps::Stamp FileStamps::read_stamp(const std::filesystem::path& path) {
  std::error_code absent;  // A missing file has a stamp too, which differs from any file's.
  return {path, std::filesystem::last_write_time(path, absent),
          std::filesystem::file_size(path, absent)};
}

}  // namespace lockstep
