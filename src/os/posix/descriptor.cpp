// File descriptors on Unix systems.

#include "os/descriptor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "os/file.h"
#include "os/posix/extensions.h"
#include "os/wake.h"

namespace lockstep {
namespace {

// macOS refuses to move 2 GiB in one call.
constexpr std::size_t kMaxTransferBytes = std::size_t{1} << 30;

int number_of(const Descriptor& file) { return static_cast<int>(file.native()); }

}  // namespace

Descriptor::Descriptor(std::filesystem::path path, Use use) : path_(std::move(path)) {
  const auto open_with = [&](int flags, std::string_view action) {
    if (!adopt(open(path_.c_str(), flags | O_CLOEXEC, 0666))) fail_with_errno(action, path_);
  };
  switch (use) {
    // O_NONBLOCK keeps a named pipe from hanging the open; it does nothing to a regular file.
    case Use::read_at: open_with(O_RDONLY | O_NONBLOCK, "open"); break;
    case Use::read: open_with(O_RDONLY, "open"); break;
    case Use::append: open_with(O_WRONLY | O_CREAT | O_APPEND, "write"); break;
    case Use::lock: open_with(O_RDWR | O_CREAT, "lock"); break;
  }
}

// A duplicate would share its mode with the original, so this goes by the name, which another file
// may have taken since.
bool Descriptor::open_uncached(const Descriptor& other) {
  struct stat own {};
  struct stat wanted {};
  if (adopt(open(other.path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) &&
      fstat(number_of(*this), &own) == 0 && fstat(number_of(other), &wanted) == 0 &&
      own.st_dev == wanted.st_dev && own.st_ino == wanted.st_ino &&
      bypass_cache(number_of(*this))) {
    return true;
  }
  close();
  return false;
}

void Descriptor::close() {
  if (native_ != kClosed) ::close(number_of(*this));
  native_ = kClosed;
}

std::optional<std::uint64_t> Descriptor::size() const {
  struct stat status {};
  if (fstat(number_of(*this), &status) != 0) fail_with_errno("read", path_);
  return S_ISREG(status.st_mode) ? std::optional<std::uint64_t>(status.st_size) : std::nullopt;
}

std::size_t Descriptor::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (true) {
    const ssize_t count =
        pread(number_of(*this), out.data(), std::min(out.size(), kMaxTransferBytes),
              static_cast<off_t>(offset));
    if (count >= 0) return count;
    if (errno != EINTR) fail_with_errno("read", path_);
  }
}

// Ctrl-C must end a wait for a terminal or a pipe, so this does not try again.
std::size_t Descriptor::read(std::span<std::byte> out) const {
  const ssize_t count = ::read(number_of(*this), out.data(), out.size());
  if (count < 0) fail_with_errno("read", path_);
  return count;
}

void Descriptor::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(number_of(*this), bytes.data(), std::min(bytes.size(), kMaxTransferBytes));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write", path_);
    bytes = bytes.subspan(count);
  }
}

void Descriptor::truncate(std::uint64_t size) const {
  if (ftruncate(number_of(*this), static_cast<off_t>(size)) != 0) fail_with_errno("write", path_);
}

void Descriptor::sync() const {
  if (!flush_to_disk(number_of(*this))) fail_with_errno("write", path_);
}

void Descriptor::rename(const std::filesystem::path& from, const std::filesystem::path& to) const {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_with_errno("write", to);
}

bool Descriptor::try_lock(bool is_shared) const {
  if (flock(number_of(*this), (is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK && errno != EINTR) fail_with_errno("lock", path_);
  return false;
}

void wake_descriptor(std::intptr_t descriptor) {
  const std::uint64_t one = 1;
  [[maybe_unused]] const auto written = write(static_cast<int>(descriptor), &one, sizeof one);
}

}  // namespace lockstep
