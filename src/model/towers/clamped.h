// The matrices of Gemma 4's towers, whose inputs and outputs may be clamped to learnt bounds.
#pragma once

#include <string_view>

#include "model/import/importer.h"
#include "model/import/reader.h"

namespace lockstep::model {

/// Renames `<from>.linear.weight`, and the four bounds if the model has them, which may be
/// infinite.
void import_clamped(const Importer& layer, std::string_view from, std::string_view to,
                    bool has_bounds);

/// A matrix without a bias, with those of the bounds that the file has.
Linear read_clamped(const Reader& layer, std::string_view name, int outputs, int inputs);

}  // namespace lockstep::model
