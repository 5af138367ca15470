// Asks an x86 processor what it can do, which is the same on every system.
#pragma once

#if defined(__x86_64__)

#include <cpuid.h>

#include "os/machine.h"

namespace lockstep {

/// Whether the system lets a process use AMX is left for the caller to ask.
inline ProcessorFeatures x86_features() {
  // Clang 14's __builtin_cpu_supports knows neither of these.
  constexpr unsigned kAvxVnni = 1U << 4;
  constexpr unsigned kInt8Tiles = 3U << 24;
  unsigned unused = 0;
  unsigned tiles = 0;
  unsigned newer = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &tiles);
  __get_cpuid_count(7, 1, &newer, &unused, &unused, &unused);

  ProcessorFeatures has;
  // F16C is older than AVX2, and every processor with AVX2 has it.
  has.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  has.avx_vnni = has.avx2 && (newer & kAvxVnni) != 0;
  has.avx512 = has.avx2 && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl");
  has.avx512_vnni = has.avx512 && __builtin_cpu_supports("avx512vnni");
  has.amx = has.avx512_vnni && (tiles & kInt8Tiles) == kInt8Tiles;
  return has;
}

}  // namespace lockstep

#endif
