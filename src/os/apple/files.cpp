// Apple's systems have no files without a name. They name a folder's changes only to a run loop or
// a dispatch queue, so a FolderWatcher finds them by listing.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "os/folder_reader.h"
#include "os/posix/extensions.h"

namespace lockstep {

int open_nameless_file(const std::filesystem::path& /*folder*/, mode_t /*mode*/) { return -1; }

bool name_nameless_file(int /*descriptor*/, const std::filesystem::path& /*name*/) {
  errno = ENOTSUP;
  return false;
}

// Here fsync() leaves the bytes in the drive's cache, so a rename could reach the disk before them.
// It is all that some network file systems offer.
bool flush_to_disk(int descriptor) {
  return fcntl(descriptor, F_FULLFSYNC) != -1 || fsync(descriptor) == 0;
}

bool bypass_cache(int descriptor) { return fcntl(descriptor, F_NOCACHE, 1) != -1; }

struct FolderChanges::Watch {};

FolderChanges::FolderChanges(const std::filesystem::path& /*folder*/) {}
FolderChanges::~FolderChanges() = default;

bool FolderChanges::read(std::vector<std::string>& /*changed*/) { return true; }

}  // namespace lockstep
