// The names in a folder, and the changes to them, as the system reports them.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// Gives a folder's names one at a time, in no order, and without "." and "..".
class FolderReader {
 public:
  /// What to do if the folder is absent, is not a folder, or may not be read.
  enum class IfUnusable { fail, list_nothing };

  FolderReader(const std::filesystem::path& folder, IfUnusable if_unusable);
  ~FolderReader();

  /// Nothing after the last.
  std::optional<std::string> next();

 private:
  struct Stream;

  std::unique_ptr<Stream> stream_;
};

/// The changes that the system reports in a folder, which need not be all of them.
class FolderChanges {
 public:
  explicit FolderChanges(const std::filesystem::path& folder);
  ~FolderChanges();

  /// Adds the names that have changed since the last call, and does not wait. Returns false if
  /// others may have too, because the reports have only now begun or the system has lost count.
  bool read(std::vector<std::string>& changed);

 private:
  struct Watch;

  std::unique_ptr<Watch> watch_;
};

}  // namespace lockstep
