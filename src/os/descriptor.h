// An open file, as the system has it. The classes of file.h and shared_file.h are built on this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <utility>

namespace lockstep {

/// A file descriptor, or a handle on Windows. No child process inherits it, and the file can be
/// renamed or removed while it is open. A failure is an Error that names the path.
class Descriptor {
 public:
  enum class Use {
    read_at,
    read,    ///< The file may be a pipe or a terminal.
    append,  ///< The file is created if need be.
    lock,    ///< Likewise.
  };

  Descriptor(std::filesystem::path path, Use use);
  /// One that is not open until adopt() is called.
  explicit Descriptor(std::filesystem::path path) : path_(std::move(path)) {}
  ~Descriptor() { close(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  /// Takes over what the system returned. False if that was its mark of a failure.
  bool adopt(std::intptr_t native) { return (native_ = native) != kClosed; }
  /// Opens the file of `other` again, for reads that go around the system's cache. Their offsets,
  /// sizes and addresses must be multiples of kUncachedUnit. False if that cannot be done.
  bool open_uncached(const Descriptor& other);
  static constexpr std::size_t kUncachedUnit = 4096;
  void close();
  std::intptr_t native() const { return native_; }
  const std::filesystem::path& path() const { return path_; }

  /// Nothing if it is not a regular file.
  std::optional<std::uint64_t> size() const;

  /// These return how many bytes they read, which is 0 only at the end.
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const;
  std::size_t read(std::span<std::byte> out) const;

  /// Adds all the bytes at the end.
  void write(std::span<const std::byte> bytes) const;
  void truncate(std::uint64_t size) const;
  /// Puts the bytes on the disk.
  void sync() const;
  /// Gives the file, which is now at `from`, another name in one step. It replaces any file there.
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) const;

  /// False while another descriptor holds a lock that excludes this one. A lock hinders only other
  /// locks, and lasts until the descriptor is closed.
  bool try_lock(bool is_shared) const;

 private:
  static constexpr std::intptr_t kClosed = -1;

  std::filesystem::path path_;
  std::intptr_t native_ = kClosed;
};

}  // namespace lockstep
