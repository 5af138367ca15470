// Checkpoints in FP8, whose matrices are 8-bit floats (E4M3) with their scales in a second tensor.
// Such a matrix is read as F32, so the rest of the load path treats it like any other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "formats/safetensors.h"
#include "os/file.h"

namespace lockstep::formats {

/// The rows and columns that share a scale. The last blocks of a matrix may be smaller.
struct ScaleBlock {
  std::size_t rows;
  std::size_t columns;
};

/// Makes the F32 `tensor` read E4M3 values from `offset` in `file`.
void attach_fp8_to_file(Tensor& tensor, std::shared_ptr<const File> file, std::uint64_t offset);

/// Makes each FP8 matrix `X.weight` readable, as its values times `X.weight_scale_inv` or
/// `X.weight_scale`, and removes that tensor. Despite the names, both are factors. There may be one
/// for the matrix, one for each row, or one for each `block`. The scales with which a GPU would
/// round inputs, keys and values to FP8 are removed too.
void apply_fp8_scales(Safetensors& model, std::optional<ScaleBlock> block);

}  // namespace lockstep::formats
