#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace lockstep::testing {

namespace fs = std::filesystem;

fs::path fixture(std::string_view name) { return fs::path(SOURCE_DIR) / "tests/fixtures" / name; }

std::optional<fs::path> shared_data(std::string_view name) {
  fs::path path = fs::path(SOURCE_DIR) / "../shared/data" / name;
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "lockstep-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(std::string_view name, std::string_view bytes) const {
  fs::path path = path_ / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace lockstep::testing
