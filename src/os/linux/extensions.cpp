// Files without a name, flushing, and advice on pages, on Linux.

#include "os/posix/extensions.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

namespace lockstep {

// Such a file can only be given a name through /proc.
int open_nameless_file(const std::filesystem::path& folder, mode_t mode) {
  if (access("/proc/self/fd", F_OK) != 0) return -1;
  return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
}

bool name_nameless_file(int descriptor, const std::filesystem::path& name) {
  const std::string source = fmt::format("/proc/self/fd/{}", descriptor);
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool flush_to_disk(int descriptor) { return fsync(descriptor) == 0; }

bool bypass_cache(int descriptor) { return fcntl(descriptor, F_SETFL, O_DIRECT) == 0; }

void prefer_huge_pages(std::span<std::byte> pages) {
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

void return_pages(std::span<std::byte> pages) {
  madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

}  // namespace lockstep
