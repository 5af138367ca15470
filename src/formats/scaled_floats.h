// Checkpoints whose matrices are 8-bit or 4-bit floats, with their scales in a second tensor. The
// functions here join each such pair, so the rest of the load path sees one ordinary tensor.
#pragma once

#include <cstddef>
#include <optional>

#include "formats/safetensors.h"

namespace lockstep::formats {

/// The rows and columns that share a scale. The last blocks of a matrix may be smaller.
struct ScaleBlock {
  std::size_t rows;
  std::size_t columns;
};

/// Makes each FP8 matrix `X.weight` readable as F32, as its values times `X.weight_scale_inv` or
/// `X.weight_scale`, and removes that tensor. Despite the names, both are factors. There may be one
/// for the matrix, one for each row, or one for each `block`. The scales with which a GPU would
/// round inputs, keys and values to FP8 are removed too.
void apply_fp8_scales(Safetensors& model, std::optional<ScaleBlock> block);

/// The same for the microscaling formats, which have a scale for every 16 or 32 values of a row.
/// The 4-bit ones keep their codes and scales.
///
///     MXFP4   the bytes `X_blocks` and `X_scales`
///     NVFP4   the bytes `X`, and `X_scale` in FP8
///     MXFP8   `X` in FP8, and the bytes `X_scale`; it is read as F32
///
/// NVFP4 also has a scale for the whole matrix. If that is ModelOpt's `X_scale_2`, it is applied
/// and the matrix is read as F32. Under any other name it is left to the caller.
void apply_mx_scales(Safetensors& model);

}  // namespace lockstep::formats
