// A tensor of a model's file, which is read on demand.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "formats/tensor_type.h"

namespace lockstep::formats {

/// A tensor that stays in its file until rows are asked for. Renaming, reordering and quantising
/// wrap `read`, so no step ever holds a whole tensor.
struct Tensor {
  std::string name;
  TensorType type = TensorType::f32;
  std::vector<std::size_t> shape;  // outermost first, as in PyTorch; GGUF lists it reversed

  /// Writes `count` rows from `first`, as blocks of `type`. Thread-safe, and keeps its file open.
  /// It allocates nothing once a thread has made a call of that size.
  std::function<void(std::size_t first, std::size_t count, std::byte* out)> read;

  explicit operator bool() const { return static_cast<bool>(read); }

  std::size_t columns() const { return shape.empty() ? 1 : shape.back(); }

  /// All the outer dimensions together.
  std::size_t rows() const {
    std::size_t product = 1;
    for (std::size_t i = 0; i + 1 < shape.size(); ++i) product *= shape[i];
    return product;
  }

  std::size_t bytes() const { return rows() * row_bytes(type, columns()); }
};

}  // namespace lockstep::formats
