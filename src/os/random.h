// Random bits from the system, for seeds, ids and temporary names.
#pragma once

#include <cstdint>

namespace lockstep {

std::uint32_t random_word();

}  // namespace lockstep
