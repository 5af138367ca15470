#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "formats/transform.h"
#include "os/file.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::formats {

using testing::fails_with;
using testing::fixture;
using testing::TempDir;
using Shape = std::vector<std::size_t>;
using Floats = std::vector<float>;

inline const Tensor& named(std::span<const Tensor> tensors, std::string_view name) {
  const auto found = std::find_if(tensors.begin(), tensors.end(),
                                  [&](const Tensor& tensor) { return tensor.name == name; });
  if (found == tensors.end()) throw std::out_of_range(std::string(name));
  return *found;
}

inline std::string bytes_of(const std::filesystem::path& path) { return read_file(path, 1 << 26); }

template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The values 0, 1, 2 and so on.
inline Tensor counting(Shape shape) {
  Floats values(std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()));
  std::iota(values.begin(), values.end(), 0.F);
  return make_tensor("counting", std::move(shape), std::move(values));
}

/// What failed downloads leave under a model's name, and what the error should say.
inline constexpr std::pair<std::string_view, std::string_view> kImpostors[] = {
    {"", "empty"},
    {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"},
    {"<!DOCTYPE html><html><body>Sign in</body></html>", "HTML page"},
    {"\xEF\xBB\xBF\r\n<html></html>", "HTML page"},
    {"PK\3\4archive/data.pkl", "PyTorch"},
    {"Entry not found", "does not start like one"},
    {"G", "does not start like one"},
};

}  // namespace lockstep::formats
