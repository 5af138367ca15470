// Shields the arithmetic from the floating-point modes of the host program.
#pragma once

#include <cfenv>
#include <cstdint>

namespace lockstep {

/// Rounds to nearest and keeps denormals on this thread while it lives, then restores the host's
/// modes. A host built with fast-math flushes denormals, which would change our bits.
class FloatMode {
 public:
  FloatMode();
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  std::fenv_t host_{};
  std::uint32_t host_vector_modes_;
};

}  // namespace lockstep
