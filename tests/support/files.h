#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace lockstep::testing {

/// A committed file or folder under tests/fixtures.
std::filesystem::path fixture(std::string_view name);

/// A file of the public test data in ../shared/data, or nothing where that folder is absent.
std::optional<std::filesystem::path> shared_data(std::string_view name);

/// A fresh folder that is removed with this object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  /// Writes a file, making its folders, and returns its path.
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep::testing
