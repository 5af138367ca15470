#include "os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"

namespace lockstep {

namespace {

/// The path that writing to `path` reaches, which need not exist.
std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;  // as in Linux
  for (int links = 0; links < kMaxLinks && is_symlink(path); ++links) {
    path = path.parent_path() / read_symlink(path);
  }
  return path;
}

/// Gives an open file one more name, which must be free.
bool link_descriptor(int fd, const char* name) {
  const std::string source = fmt::format("/proc/self/fd/{}", fd);
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

void fail_with_errno(std::string_view action, const std::filesystem::path& path) {
  const int code = errno;
  const ErrorKind kind = code == ENOENT   ? ErrorKind::not_found
                         : code == ENOMEM ? ErrorKind::out_of_memory
                                          : ErrorKind::io;
  fail(kind, "cannot {} {}: {}", action, path.string(), std::generic_category().message(code));
}

// O_NONBLOCK keeps a named pipe from hanging the open; it does nothing to a regular file.
File::File(std::filesystem::path path)
    : path_(std::move(path)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (fd_ < 0) fail_with_errno("open", path_);
  struct stat status {};
  if (fstat(fd_, &status) != 0) {
    close(fd_);
    fail_with_errno("read", path_);
  }
  if (!S_ISREG(status.st_mode)) {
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

AtomicFile::AtomicFile(const std::filesystem::path& path, Access access) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || !path.has_filename())) fail_with_errno("write", path);
  path_ = follow_links(path);
  // A named pipe can be replaced like a file, but the pipe behind /dev/stdout cannot.
  if (exists && !S_ISREG(old.st_mode) && !(S_ISFIFO(old.st_mode) && path_ == path)) {
    fail(ErrorKind::invalid_argument, "{} is a {}; give the name of a regular file", path.string(),
         S_ISDIR(old.st_mode) ? "folder" : "device, a pipe or a socket");
  }

  // A file that was private stays private.
  const mode_t mode = access == Access::owner_only ? 0600 : exists ? old.st_mode & 0666 : 0666;
  // A file without a name can only be given one through /proc.
  if (::access("/proc/self/fd", F_OK) == 0) {
    fd_ = open((path_.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (fd_ < 0) fd_ = open(take_temporary_name(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (fd_ < 0) fail_with_errno("write", path_);
}

AtomicFile::~AtomicFile() { close(fd_); }

const char* AtomicFile::take_temporary_name() {
  return temporary_.emplace(fmt::format("{}.{:08x}.tmp", path_.string(), std::random_device()()))
      .path()
      .c_str();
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
  if (fsync(fd_) != 0) fail_with_errno("write", path_);
  if (!temporary_) {
    if (link_descriptor(fd_, path_.c_str())) return;
    // Only a rename replaces a file in one step, and it needs a name to start from.
    if (errno != EEXIST || !link_descriptor(fd_, take_temporary_name())) {
      fail_with_errno("write", path_);
    }
  }
  if (std::rename(temporary_->path().c_str(), path_.c_str()) != 0) fail_with_errno("write", path_);
  temporary_.reset();
}

bool holds_other_data(const std::filesystem::path& path, std::string_view magic) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT) return false;
    fail_with_errno("write", path);
  }
  if (!S_ISREG(status.st_mode)) return true;
  const File file(path);
  if (file.size() == 0) return false;
  std::string start(magic.size() + sizeof(std::uint32_t), '\0');
  if (file.size() < start.size()) return true;
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  return !start.starts_with(magic) || start.find_last_not_of('\0') != magic.size();
}

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder) {
  const auto close_folder = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close_folder)> stream(opendir(folder.c_str()));
  if (!stream) {
    if (errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ELOOP) return {};
    fail_with_errno("list", folder);
  }
  std::vector<std::filesystem::path> paths;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(stream.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") paths.push_back(folder / name);
  }
  if (errno != 0) fail_with_errno("list", folder);
  std::ranges::sort(paths);
  return paths;
}

std::string read_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const auto close_file = [](const int* descriptor) { close(*descriptor); };
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) fail_with_errno("open", path);
  const std::unique_ptr<const int, decltype(close_file)> closer(&fd);
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (const ssize_t count = read(fd, chunk.data(), chunk.size())) {
    if (count < 0) fail_with_errno("read", path);
    if (static_cast<std::size_t>(count) > max_bytes - bytes.size()) {
      fail(ErrorKind::limit_exceeded, "{} is larger than the limit of {} bytes", path.string(),
           max_bytes);
    }
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes) {
  return clean_text(read_file(path, max_bytes), path.string());
}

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

std::uint64_t hash_file(const std::filesystem::path& path, std::uint64_t seed) {
  const File file(path);
  std::vector<std::byte> buffer(std::size_t{4} << 20);
  for (std::uint64_t at = 0; at < file.size(); at += buffer.size()) {
    const auto part = std::span(buffer).first(std::min(buffer.size(), file.size() - at));
    file.read_at(at, part);
    seed = hash_bytes(part, seed);
  }
  return seed;
}

}  // namespace lockstep
