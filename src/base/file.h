#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace lockstep {

/// A regular file open for reading. Any number of threads may read at once.
///
/// Weights are read rather than mapped: they are repacked anyway, mapped pages would count twice
/// in the resident size, and a file cut short under us is then an error instead of a signal.
class File {
 public:
  explicit File(std::filesystem::path path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  /// Fills all of `out`, or throws.
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int fd_;
  std::uint64_t size_ = 0;
};

/// Writes a file that appears whole under its name on commit(), or not at all.
class AtomicFile {
 public:
  enum class Access { everyone, owner_only };

  explicit AtomicFile(std::filesystem::path path, Access access = Access::everyone);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;  // path_ + ".<random>.tmp"
  int fd_;
};

/// All the bytes of a file, pipe or terminal. More than `max_bytes` is an error.
std::string read_file(const std::filesystem::path& path, std::size_t max_bytes);

/// read_file() for text that people edit; see clean_text().
std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes);

/// Throws the Error that errno stands for, as "cannot <action> <path>: <reason>".
[[noreturn]] void fail_with_errno(std::string_view action, const std::filesystem::path& path);

}  // namespace lockstep
