// A cheap way to notice that files have been written to or replaced.

#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace lockstep {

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

}  // namespace lockstep
