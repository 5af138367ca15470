// Tensors made from other tensors. Each keeps its source's name and reads from it on demand.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "formats/tensor.h"

namespace lockstep::formats {

/// Every value, row after row.
std::vector<float> to_floats(const Tensor& tensor);

/// An F32 tensor that owns its values.
Tensor make_tensor(std::string name, std::vector<std::size_t> shape, std::vector<float> values);

/// `count` entries of the outermost dimension, from `first`: rows of a matrix, or values of a
/// vector, which are copied at once as F32.
Tensor slice_rows(const Tensor& tensor, std::size_t first, std::size_t count);

/// Entry `i` of the result's outermost dimension is entry `order[i]` of the source's.
Tensor permute_rows(const Tensor& tensor, std::vector<std::size_t> order);

/// A matrix of floats with rows and columns exchanged. The source is held in memory from the
/// first read until as many rows as the result has have been read.
Tensor transpose(const Tensor& tensor);

/// The same values in another type. Columns that are not whole blocks of it, or a type that can
/// only be read, are an error now; a value that is not finite, or is too large for the type, is an
/// error when it is read.
Tensor retype(const Tensor& tensor, TensorType type);

}  // namespace lockstep::formats
