// Files that several processes use at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "os/descriptor.h"

namespace lockstep {

/// An advisory lock between processes or threads, held until this object or its process ends.
class FileLock {
 public:
  /// Creates the file if need be, and does not lock it yet.
  explicit FileLock(std::filesystem::path path) : file_(std::move(path), Descriptor::Use::lock) {}

  /// False while another holds it.
  bool try_lock() { return file_.try_lock(/*is_shared=*/false); }
  /// The same for a lock that any number may hold at once, but not beside that of try_lock().
  bool try_lock_shared() { return file_.try_lock(/*is_shared=*/true); }

 private:
  Descriptor file_;
};

/// A file that grows at its end and outlives an interruption, so that a later run can go on.
class ResumableFile {
 public:
  explicit ResumableFile(std::filesystem::path path);

  std::uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes);
  /// Keeps the first `size` bytes.
  void truncate(std::uint64_t size);
  void clear() { truncate(0); }
  /// Puts the bytes on the disk.
  void sync() { file_.sync(); }

  /// Puts the bytes on the disk, and then gives the file its final name.
  void finish_as(const std::filesystem::path& name);

 private:
  Descriptor file_;
  std::uint64_t size_;
};

/// Gives a file's bytes a second name, which must be free. They are stored once if the file system
/// has hard links, and otherwise copied. The new name never holds a part of them.
void share_or_copy(const std::filesystem::path& file, const std::filesystem::path& name);

}  // namespace lockstep
