#pragma once

#include "formats/block_layout.h"

namespace lockstep::formats {

/// Chooses the scales and codes of one block whose values are within F16's range.
void search_block(const BlockScheme& scheme, const float* values, BlockFields<32>& fields);
void search_block(const BlockScheme& scheme, const float* values, BlockFields<256>& fields);

}  // namespace lockstep::formats
