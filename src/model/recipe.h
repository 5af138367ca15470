#pragma once

#include <cstdint>
#include <string_view>

#include "model/model_file.h"

namespace lockstep::model {

/// A mix of tensor types, as llama.cpp names and numbers it.
struct Recipe {
  std::string_view name;
  std::uint32_t file_type;   // general.file_type
  formats::TensorType type;  // of most matrices
};

/// Null for `none`. A name outside quant_names() is an invalid_argument error.
const Recipe* find_recipe(std::string_view name);

/// Gives each tensor its type under the recipe; they are converted as they are read. Without a
/// recipe, which is for imported folders alone, matrices keep their types. Norms, biases and other
/// small tensors always become F32.
void apply_recipe(const Recipe* recipe, ModelFile& checkpoint);

}  // namespace lockstep::model
