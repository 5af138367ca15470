// The rearrangements between one file's layout and another's. All of them read on demand.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "formats/tensor.h"

namespace lockstep::model {

using formats::Tensor;
using Shape = std::vector<std::size_t>;

/// Builds a shape from hyperparameters, which are ints.
template <class... Sizes>
Shape shape_of(Sizes... sizes) {
  return {static_cast<std::size_t>(sizes)...};
}

/// An invalid_file error that names `source` unless the tensor has this shape. Leading dimensions
/// of 1 do not count, since writers keep or drop them as they please.
Tensor with_shape(Tensor tensor, const Shape& shape, std::string_view source);

/// The same rows under other outer dimensions.
Tensor regroup_rows(Tensor tensor, Shape shape);

/// The same values as a matrix of `rows` rows, each of which is a whole number of the source's.
Tensor flatten_rows(const Tensor& tensor, std::size_t rows);

/// The even (`parity` 0) or odd runs of `run` rows, as one matrix.
Tensor alternate_rows(const Tensor& tensor, std::size_t run, std::size_t parity);

/// Matrices of one shape and type under a new outermost dimension.
Tensor stack(std::vector<Tensor> matrices);

/// Each matrix of [count, rows, columns] with its rows and columns exchanged.
Tensor transpose_each(const Tensor& matrices);

/// The order that lists a grid of [rows, columns] runs, each of `run` entries, column by column.
std::vector<std::size_t> transposed_order(std::size_t rows, std::size_t columns, std::size_t run);

/// transformers rotates the two halves of a head together, and Llama's original layout, which GGUF
/// keeps, rotates neighbours together. This order leads from the one to the other, for the
/// `rotated` rows from row `first` of each head.
std::vector<std::size_t> interleaved_order(std::size_t heads, std::size_t head_size,
                                           std::size_t rotated, std::size_t first = 0);

/// How an importer reorders a matrix: row `i` is the folder's row `outputs[i]`, and likewise for
/// the columns. An empty list leaves them as they are.
struct Reordering {
  std::vector<std::size_t> outputs;
  std::vector<std::size_t> inputs;
};

/// Column `i` of the result is column `order[i]` of the source, which is not quantised.
Tensor permute_columns(const Tensor& tensor, std::vector<std::size_t> order);

/// An F32 vector whose values are all the same.
Tensor constant_vector(int size, double value);

/// An F32 tensor of `function` applied to each value.
Tensor map_values(const Tensor& tensor, float (*function)(float));

}  // namespace lockstep::model
