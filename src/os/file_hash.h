// A hash of a whole file, which identifies a model in saved state and saved results.

#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

/// Pass one result as the next seed to chain. Results are stored, so they must never change.
std::uint64_t hash_file(const std::filesystem::path& path, std::uint64_t seed = 0);

}  // namespace lockstep
