// Quantisation mixes such as Q4_K_M: which type each of a model's tensors gets.
#pragma once

#include <cstdint>
#include <string_view>

#include "model/model_file.h"

namespace lockstep::model {

/// A mix of tensor types, as llama.cpp names and numbers it.
struct QuantMix {
  std::string_view name;
  std::uint32_t file_type;   // general.file_type
  formats::TensorType type;  // of most matrices
};

/// Null for `none`. A name outside quant_names() is an invalid_argument error.
const QuantMix* find_quant_mix(std::string_view name);

/// Whether the file says that it has this mix already, in which case applying it changes no matrix.
bool has_quant_mix(const ModelFile& file, const QuantMix& mix);

/// Gives each tensor its type under the mix; they are converted as they are read. Without a
/// mix, which is for imported folders alone, matrices keep their types. Norms, biases and other
/// small tensors always become F32. With `keeps_fp4`, only a mix of floats changes MXFP4 or NVFP4.
void apply_quant_mix(const QuantMix* mix, ModelFile& file, bool keeps_fp4);

}  // namespace lockstep::model
