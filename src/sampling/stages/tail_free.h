#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sampling/candidates.h"

namespace lockstep::sampling {

/// Cuts where the running sum of the sorted probabilities' absolute second differences passes the
/// share `z` of their total. `min_keep` is at least 1.
void keep_tail_free(Candidates& candidates, float z, std::size_t min_keep,
                    std::vector<std::uint32_t>& scratch);

}  // namespace lockstep::sampling
