#pragma once

namespace lockstep {

/// What both the processor and the operating system support.
struct ProcessorFeatures {
  bool avx2 = false;    // with FMA and F16C
  bool avx512 = false;  // F, BW, DQ and VL
  bool avx512_vnni = false;
  bool neon_dot = false;
  bool neon_i8mm = false;
};

ProcessorFeatures processor_features();

}  // namespace lockstep
