#include "os/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace lockstep {

#if defined(__x86_64__)
namespace {

bool enable_amx() {
  // Older headers lack these: ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  constexpr unsigned kInt8Tiles = 3U << 24;
  unsigned unused = 0;
  unsigned features = 0;
  __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
  return (features & kInt8Tiles) == kInt8Tiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace
#endif

ProcessorFeatures processor_features() {
  ProcessorFeatures has;
#if defined(__x86_64__)
  // F16C is older than AVX2, and every processor with AVX2 has it.
  has.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  has.avx512 = has.avx2 && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl");
  has.avx512_vnni = has.avx512 && __builtin_cpu_supports("avx512vnni");
  has.amx = has.avx512_vnni && enable_amx();
#elif defined(__aarch64__)
  has.neon_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  has.neon_i8mm = has.neon_dot && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  return has;
}

}  // namespace lockstep
