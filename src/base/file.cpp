#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <random>

#include "base/error.h"
#include "base/utf8.h"

namespace lockstep {

void fail_with_errno(std::string_view action, const std::filesystem::path& path) {
  const int code = errno;
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot {} {}: {}", action,
       path.string(), std::generic_category().message(code));
}

// O_NONBLOCK keeps a named pipe from hanging the open; it does nothing to a regular file.
File::File(std::filesystem::path path)
    : path_(std::move(path)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (fd_ < 0) fail_with_errno("open", path_);
  struct stat status {};
  if (fstat(fd_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(fd_);
    fail(ErrorKind::invalid_file, "{} is not a regular file", path_.string());
  }
  size_ = status.st_size;
}

File::~File() { close(fd_); }

void File::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read", path_);
    if (count == 0) {
      fail(ErrorKind::invalid_file, "{} is cut short: {} bytes are missing at offset {}",
           path_.string(), out.size(), offset);
    }
    offset += count;
    out = out.subspan(count);
  }
}

AtomicFile::AtomicFile(std::filesystem::path path, Access access)
    : path_(std::move(path)),
      temporary_(fmt::format("{}.{:08x}.tmp", path_.string(), std::random_device()())),
      fd_(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
               access == Access::owner_only ? 0600 : 0666)) {
  if (fd_ < 0) fail_with_errno("write", path_);
}

AtomicFile::~AtomicFile() {
  close(fd_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write", path_);
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::commit() {
  if (fsync(fd_) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_with_errno("write", path_);
  }
  temporary_.clear();
}

std::string read_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const auto close_stream = [](std::FILE* stream) { std::fclose(stream); };
  const std::unique_ptr<std::FILE, decltype(close_stream)> stream(std::fopen(path.c_str(), "rbe"));
  if (!stream) fail_with_errno("open", path);
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), stream.get())) {
    if (count > max_bytes - bytes.size()) {
      fail(ErrorKind::limit_exceeded, "{} is larger than the limit of {} bytes", path.string(),
           max_bytes);
    }
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(stream.get()) != 0) fail_with_errno("read", path);
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes) {
  return clean_text(read_file(path, max_bytes), path.string());
}

}  // namespace lockstep
