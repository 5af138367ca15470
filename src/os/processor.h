#pragma once

namespace lockstep {

/// What both the processor and the operating system support.
struct ProcessorFeatures {
  bool avx2 = false;    // with FMA and F16C
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool amx = false;  // for 8-bit integers
  bool neon_dot = false;
  bool neon_i8mm = false;
};

/// Also asks Linux to let the process use AMX, which enlarges its signal frames by 8 KiB.
ProcessorFeatures processor_features();

}  // namespace lockstep
