#pragma once

#include <string_view>

namespace lockstep {

/// The release, such as "0.1.0". The promise of the same tokens holds within one release.
std::string_view version();

}  // namespace lockstep
