#pragma once

#include <cstdint>

namespace lockstep {

/// An index into the model's vocabulary.
using Token = std::int32_t;

}  // namespace lockstep
