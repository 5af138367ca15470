#include "os/file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "os/entry.h"
#include "os/folder_reader.h"
#include "os/random.h"

namespace lockstep {
namespace {

// Smaller reads are quicker through the cache, since the system then reads ahead.
constexpr std::size_t kLeastUncachedBytes = std::size_t{64} << 10;

constinit thread_local std::span<std::byte> uncached_room;

}  // namespace

UncachedReads::UncachedReads(std::span<std::byte> room)
    : outer_room_(std::exchange(
          uncached_room, room.first(room.size() - room.size() % Descriptor::kUncachedUnit))) {}

UncachedReads::~UncachedReads() { uncached_room = outer_room_; }

void fail_with_errno(std::string_view action, const std::filesystem::path& path) {
  const int code = errno;
  const ErrorKind kind = code == ENOENT   ? ErrorKind::not_found
                         : code == ENOMEM ? ErrorKind::out_of_memory
                                          : ErrorKind::io;
  fail(kind, "cannot {} {}: {}", action, path.string(), std::generic_category().message(code));
}

File::File(std::filesystem::path path) : file_(std::move(path), Descriptor::Use::read_at) {
  const std::optional<std::uint64_t> size = file_.size();
  if (!size) fail(ErrorKind::invalid_file, "{} is not a regular file", file_.path().string());
  size_ = *size;
}

std::size_t File::read_uncached(std::uint64_t offset, std::span<std::byte> out,
                                std::span<std::byte> room) const {
  {
    const std::lock_guard lock(mutex_);
    if (!has_uncached_.has_value()) has_uncached_ = uncached_.open_uncached(file_);
    if (!*has_uncached_) return 0;
  }
  constexpr std::size_t unit = Descriptor::kUncachedUnit;
  std::size_t done = 0;
  try {
    while (done < out.size()) {
      const std::size_t skip = (offset + done) % unit;
      const std::size_t wanted = (skip + out.size() - done + unit - 1) / unit * unit;
      const std::size_t got =
          uncached_.read_at(offset + done - skip, room.first(std::min(wanted, room.size())));
      if (got <= skip) break;
      const std::size_t count = std::min(got - skip, out.size() - done);
      std::copy_n(room.data() + skip, count, out.data() + done);
      done += count;
    }
  } catch (const Error&) {
    return done;  // The device may want larger units.
  }
  return done;
}

void File::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  if (out.size() >= kLeastUncachedBytes && !uncached_room.empty()) {
    const std::size_t count = read_uncached(offset, out, uncached_room);
    offset += count;
    out = out.subspan(count);
  }
  while (!out.empty()) {
    const std::size_t count = file_.read_at(offset, out);
    if (count == 0) {
      fail(ErrorKind::invalid_file, "{} is cut short: {} bytes are missing at offset {}",
           path().string(), out.size(), offset);
    }
    offset += count;
    out = out.subspan(count);
  }
}

const std::filesystem::path& AtomicFile::take_temporary_name() {
  return temporary_.emplace(fmt::format("{}.{:08x}.tmp", file_.path().string(), random_word()))
      .path();
}

bool holds_other_data(const std::filesystem::path& path, std::string_view magic) {
  std::error_code error;
  const std::filesystem::file_status found = status(path, error);
  if (error == std::errc::no_such_file_or_directory) return false;
  if (error) {
    errno = error.default_error_condition().value();
    fail_with_errno("write", path);
  }
  if (!is_regular_file(found)) return true;
  const File file(path);
  if (file.size() == 0) return false;
  std::string start(magic.size() + sizeof(std::uint32_t), '\0');
  if (file.size() < start.size()) return true;
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  return !start.starts_with(magic) || start.find_last_not_of('\0') != magic.size();
}

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  FolderReader reader(folder, FolderReader::IfUnusable::list_nothing);
  while (const std::optional<std::string> name = reader.next()) paths.push_back(folder / *name);
  std::ranges::sort(paths);
  return paths;
}

std::string read_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const Descriptor file(path, Descriptor::Use::read);
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (const std::size_t count = file.read(std::as_writable_bytes(std::span(chunk)))) {
    if (count > max_bytes - bytes.size()) {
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
  // A missing file has a stamp too, which differs from any file's.
  const FileFacts facts =
      find_facts(path).value_or(FileFacts{.written = std::filesystem::file_time_type::min()});
  return {path, facts.written, facts.bytes};
}

std::uint64_t hash_file(const std::filesystem::path& path, std::uint64_t seed) {
  const File file(path);
  std::vector<std::byte> buffer(std::size_t{4} << 20);
  for (std::uint64_t at = 0; at < file.size(); at += buffer.size()) {
    const auto part =
        std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), file.size() - at));
    file.read_at(at, part);
    seed = hash_bytes(part, seed);
  }
  return seed;
}

}  // namespace lockstep
