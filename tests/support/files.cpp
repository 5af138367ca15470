#include "support/files.h"

#include <fmt/format.h>

#include <fstream>
#include <random>
#include <stdexcept>

#include "os/file.h"
#include "support/public_templates.h"

namespace lockstep::testing {

namespace fs = std::filesystem;

fs::path fixture(std::string_view name) { return fs::path(SOURCE_DIR) / "tests/fixtures" / name; }

std::optional<fs::path> shared_data(std::string_view name) {
  fs::path path = fs::path(SOURCE_DIR) / "../shared/data" / name;
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::string public_templates_text() {
  return shared_data("templates.jsonl.gz") ? read_file(UNPACKED_TEMPLATES, 1 << 28) : "";
}

TempDir::TempDir() {
  // The name has letters of no single code page, so every test of a file is one of Unicode too.
  std::random_device random;
  path_ = fs::temp_directory_path() / fmt::format("lockstep-я模-{:08x}{:08x}", random(), random());
  if (!fs::create_directory(path_)) throw std::runtime_error("cannot make " + path_.string());
  // This leaves Windows's access list alone. A private one would be inherited, and tests of privacy
  // would then pass whatever the code does.
  fs::permissions(path_, fs::perms::owner_all);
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
