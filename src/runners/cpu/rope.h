// The tables of rotary position embedding (RoPE), as Kernels::rotate takes them.
#pragma once

#include <array>

#include "model/blueprint.h"

namespace lockstep::cpu {

/// One for each model::Axis.
using Coordinates = std::array<int, 3>;

/// Writes `4 * rope.frequencies.size()` values. A rope without axes turns by the first coordinate.
void fill_cos_sin(const model::Rope& rope, const Coordinates& coordinates, float* cos_sin);

}  // namespace lockstep::cpu
