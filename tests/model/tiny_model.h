#pragma once

#include <string>
#include <string_view>

#include "model/model_file.h"
#include "os/file.h"
#include "support/files.h"

namespace lockstep::testing {

/// A copy of one of the models in tests/fixtures/models, for a test to change.
class TinyModel : public TempDir {
 public:
  explicit TinyModel(const std::string& name) {
    std::filesystem::copy(fixture("models/" + name), path());
  }

  std::string read(std::string_view file) const { return read_file(*this / file, 1 << 20); }

  /// Replaces the first `old` in a file, or throws.
  void edit(std::string_view file, std::string_view old, std::string_view replacement) const {
    std::string text = read(file);
    write(file, text.replace(text.find(old), old.size(), replacement));
  }

  model::ModelFile open() const { return model::open_model_file(path(), "none"); }
};

}  // namespace lockstep::testing
