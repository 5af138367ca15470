// Reading files, writing them atomically, and noticing that they have changed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/descriptor.h"
#include "os/temporary_name.h"

namespace lockstep {

/// A regular file open for reading. Any number of threads may read at once.
///
/// Weights are read rather than mapped: they are repacked anyway, mapped pages would count twice
/// in the resident size, and a file cut short under us is then an error instead of a signal.
class File {
 public:
  explicit File(std::filesystem::path path);

  const std::filesystem::path& path() const { return file_.path(); }
  std::uint64_t size() const { return size_; }

  /// Fills all of `out`, or throws.
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  /// Returns how many bytes it read, and leaves any failure for an ordinary read to report.
  std::size_t read_uncached(std::uint64_t offset, std::span<std::byte> out,
                            std::span<std::byte> room) const;

  Descriptor file_;
  std::uint64_t size_ = 0;
  mutable std::mutex mutex_;
  mutable Descriptor uncached_{file_.path()};
  mutable std::optional<bool> has_uncached_;  // unset until a read wants it
};

/// While one lives, the large reads that its thread makes of any File go around the system's cache,
/// where the file system allows that. This is for a file that is larger than memory, whose pages
/// would push all others out of the cache and be gone before their next use.
class UncachedReads {
 public:
  /// Room for this many bytes and kSlack more lets one request to the disk serve a read of them.
  static constexpr std::size_t kSlack = 2 * Descriptor::kUncachedUnit;

  /// The bytes pass through `room`, which starts on a page. With an empty one, nothing changes.
  explicit UncachedReads(std::span<std::byte> room);
  ~UncachedReads();
  UncachedReads(const UncachedReads&) = delete;
  UncachedReads& operator=(const UncachedReads&) = delete;

 private:
  std::span<std::byte> outer_room_;
};

/// Writes a file that appears whole under its name on commit(), or not at all.
///
/// On Linux and Windows nothing is left until then, however the process ends. Other systems, and
/// some file systems, get a TemporaryName. A symbolic link is written through, and a folder or a
/// device is refused. Before writing to a path that a user gave, ask holds_other_data().
class AtomicFile {
 public:
  enum class Access { everyone, owner_only };
  /// Not waiting for the disk is far quicker, but a power cut may then damage the file.
  enum class Sync { wait, skip };

  explicit AtomicFile(const std::filesystem::path& path, Access access = Access::everyone);

  void write(std::span<const std::byte> bytes) { file_.write(bytes); }
  void commit(Sync sync = Sync::wait);

 private:
  /// The path with symbolic links followed, if it is one that may be written.
  static std::filesystem::path destination_of(const std::filesystem::path& path);
  const std::filesystem::path& take_temporary_name();

  std::optional<TemporaryName> temporary_;  // the destination + ".<random>.tmp"
  Descriptor file_;                         // Its path is the destination.
};

/// Whether something is at `path` other than an empty file or a file of our own format. Such a file
/// starts with `magic` and then a little-endian 32-bit version from 1 to 255, which no text does.
bool holds_other_data(const std::filesystem::path& path, std::string_view magic);

/// The paths in a folder, sorted. There are none if it is absent, is not a folder, or may not be
/// read. Use this in place of std::filesystem's iterators, which end the process when an allocation
/// fails inside them.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// All the bytes of a file, pipe or terminal. More than `max_bytes` is an error.
std::string read_file(const std::filesystem::path& path, std::size_t max_bytes);

/// read_file() for text that people edit; see clean_text().
std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes);

/// Throws the Error that errno stands for, as "cannot <action> <path>: <reason>".
[[noreturn]] void fail_with_errno(std::string_view action, const std::filesystem::path& path);

/// The sizes and modification times that some paths had when this was made.
class FileStamps {
 public:
  explicit FileStamps(const std::vector<std::filesystem::path>& paths);

  /// Throws an `io` Error if a file has changed since then. Call it at the end of a load, which
  /// could otherwise hold parts of two files.
  void check_unchanged() const;

  bool operator==(const FileStamps&) const = default;

 private:
  struct Stamp {
    std::filesystem::path path;
    std::filesystem::file_time_type written;
    std::uintmax_t bytes = 0;

    bool operator==(const Stamp&) const = default;
  };

  static Stamp read_stamp(const std::filesystem::path& path);

  std::vector<Stamp> stamps_;
};

/// A hash of a whole file. Pass one result as the next seed to chain. Saved state and saved results
/// hold these hashes, so they must never change.
std::uint64_t hash_file(const std::filesystem::path& path, std::uint64_t seed = 0);

}  // namespace lockstep
