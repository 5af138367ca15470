#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

// `root` is where /proc and /sys are found.

/// The cores that this process can keep busy: those in its affinity mask, counting the hardware
/// threads of a core once, and no more than its control groups' quota.
int available_cores(const std::filesystem::path& root = "/");

/// The same, counting every hardware thread: how many threads can run without taking turns.
int available_processors(const std::filesystem::path& root = "/");

/// The bytes that this process can still take: the least of the machine's available memory, the
/// room in its control groups and the room under its address-space limit.
std::uint64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace lockstep
