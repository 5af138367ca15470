#include "os/shared_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "os/file.h"

namespace lockstep {

FileLock::FileLock(std::filesystem::path path)
    : path_(std::move(path)), fd_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (fd_ < 0) fail_with_errno("lock", path_);
}

FileLock::~FileLock() { close(fd_); }

bool FileLock::try_lock() { return try_operation(LOCK_EX); }
bool FileLock::try_lock_shared() { return try_operation(LOCK_SH); }

bool FileLock::try_operation(int operation) {
  if (flock(fd_, operation | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK && errno != EINTR) fail_with_errno("lock", path_);
  return false;
}

ResumableFile::ResumableFile(std::filesystem::path path)
    : path_(std::move(path)),
      fd_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  const off_t end = fd_ < 0 ? -1 : lseek(fd_, 0, SEEK_END);
  if (end < 0) {
    if (fd_ >= 0) close(fd_);
    fail_with_errno("write", path_);
  }
  size_ = end;
}

ResumableFile::~ResumableFile() { close(fd_); }

void ResumableFile::append(std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = write(fd_, bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno != EINTR) fail_with_errno("write", path_);
    if (count > 0) done += count;
  }
  size_ += bytes.size();
}

void ResumableFile::truncate(std::uint64_t size) {
  if (ftruncate(fd_, static_cast<off_t>(size)) != 0) fail_with_errno("write", path_);
  size_ = size;
}

void ResumableFile::sync() {
  if (fsync(fd_) != 0) fail_with_errno("write", path_);
}

void ResumableFile::finish_as(const std::filesystem::path& name) {
  sync();
  if (std::rename(path_.c_str(), name.c_str()) != 0) fail_with_errno("write", name);
}

void link_or_move(const std::filesystem::path& target, const std::filesystem::path& link) {
  std::error_code error;
  create_symlink(target.lexically_relative(link.parent_path()), link, error);
  if (error) rename(target, link);
}

}  // namespace lockstep
