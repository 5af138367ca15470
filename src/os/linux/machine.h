// The functions of os/machine.h, for a system whose /proc and /sys are under `root`. They do
// without any file that is absent.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

int available_cores(const std::filesystem::path& root);
int available_processors(const std::filesystem::path& root);

/// The least of the machine's available memory, the room in this process's control groups and the
/// room under its address-space limit.
std::uint64_t available_memory(const std::filesystem::path& root);

}  // namespace lockstep
