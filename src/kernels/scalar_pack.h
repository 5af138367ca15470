// Packs the panels of the codebook types and of TQ1_0. Wider vectors would not speed this up, so it
// is compiled once, and every instruction set's pack_panel calls it.
#pragma once

#include <cstddef>

#include "kernels/layout.h"

namespace lockstep::kernels {

/// Each writes the block of a file at `in` as row `row` of the block of a panel at `out`.
void pack_codebook_block(TensorType type, const PanelLayout& layout, const std::byte* in,
                         std::size_t row, std::byte* out);
void pack_ternary_block(const std::byte* in, std::size_t row, std::byte* out);

}  // namespace lockstep::kernels
