// What the machine offers this process: its cores, its memory and its instruction sets.
#pragma once

#include <cstdint>

namespace lockstep {

/// The cores that this process can keep busy: those in its affinity mask, counting the hardware
/// threads of a core once, and no more than its control groups' quota. On Apple's systems they are
/// the performance cores.
int available_cores();

/// How many threads can run without taking turns, on any hardware thread of any core.
int available_processors();

/// The bytes that this process can still take: the machine's available memory, or less if the
/// system has set the process a limit.
std::uint64_t available_memory();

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
