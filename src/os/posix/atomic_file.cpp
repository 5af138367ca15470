// Replaces a file in one step on Unix systems.

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "os/file.h"
#include "os/posix/extensions.h"

namespace lockstep {

std::filesystem::path AtomicFile::destination_of(const std::filesystem::path& path) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || !path.has_filename())) fail_with_errno("write", path);
  std::filesystem::path reached = path;
  constexpr int kMaxLinks = 40;  // as in Linux
  for (int links = 0; links < kMaxLinks && is_symlink(reached); ++links) {
    reached = reached.parent_path() / read_symlink(reached);
  }
  // A named pipe can be replaced like a file, but the pipe behind /dev/stdout cannot.
  if (exists && !S_ISREG(old.st_mode) && !(S_ISFIFO(old.st_mode) && reached == path)) {
    fail(ErrorKind::invalid_argument, "{} is a {}; give the name of a regular file", path.string(),
         S_ISDIR(old.st_mode) ? "folder" : "device, a pipe or a socket");
  }
  return reached;
}

AtomicFile::AtomicFile(const std::filesystem::path& path, Access access)
    : file_(destination_of(path)) {
  // A file that was private stays private.
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write", path);
  const mode_t mode = access == Access::owner_only ? 0600 : exists ? old.st_mode & 0666 : 0666;
  if (!file_.adopt(open_nameless_file(file_.path().parent_path() / ".", mode)) &&
      !file_.adopt(
          open(take_temporary_name().c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode))) {
    fail_with_errno("write", file_.path());
  }
}

void AtomicFile::commit(Sync sync) {
  if (sync == Sync::wait) file_.sync();
  if (temporary_) {
    file_.rename(temporary_->path(), file_.path());
  } else if (const int number = static_cast<int>(file_.native());
             !name_nameless_file(number, file_.path())) {
    // Only a rename replaces a file in one step, and it needs a name to start from.
    if (errno != EEXIST) fail_with_errno("write", file_.path());
    const std::filesystem::path& name = take_temporary_name();
    if (!name_nameless_file(number, name)) fail_with_errno("write", file_.path());
    file_.rename(name, file_.path());
  }
  temporary_.reset();
}

}  // namespace lockstep
