// Shields the arithmetic from the floating-point modes of the host program.
#pragma once

#include <cfenv>

namespace lockstep {

/// Rounds to nearest and keeps denormals on this thread while it lives, then restores the host's
/// modes. A host built with fast-math flushes denormals, which would change our bits.
class FloatMode {
 public:
  FloatMode() {
    std::fegetenv(&host_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~FloatMode() { std::fesetenv(&host_); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  std::fenv_t host_{};
};

}  // namespace lockstep
