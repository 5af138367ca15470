// What the machine offers this process: its cores, its memory and its instruction sets.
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

/// What both the processor and the operating system support.
struct ProcessorFeatures {
  bool avx2 = false;  // with FMA and F16C
  bool avx_vnni = false;
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool amx = false;  // for 8-bit integers
  bool neon_dot = false;
  bool neon_i8mm = false;
};

/// Also asks Linux to let the process use AMX, which enlarges its signal frames by 8 KiB.
ProcessorFeatures processor_features();

/// Changes in the child of a fork(), which has none of its parent's other threads.
int process_id();

}  // namespace lockstep
