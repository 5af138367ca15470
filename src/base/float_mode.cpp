#include "base/float_mode.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace lockstep {
namespace {

// MinGW's fesetenv does not restore SSE's control register, so we set that one ourselves. On ARM64
// there is one control register, which fesetenv sets.
#if defined(__x86_64__)
std::uint32_t vector_modes() { return _mm_getcsr(); }
void set_vector_modes(std::uint32_t modes) { _mm_setcsr(modes); }
#else
std::uint32_t vector_modes() { return 0; }
void set_vector_modes(std::uint32_t) {}
#endif

/// Every exception is masked, results round to nearest, and nothing is flushed to zero.
constexpr std::uint32_t kDefaultVectorModes = 0x1F80;

}  // namespace

FloatMode::FloatMode() : host_vector_modes_(vector_modes()) {
  std::fegetenv(&host_);
  std::fesetenv(FE_DFL_ENV);
  set_vector_modes(kDefaultVectorModes);
}

FloatMode::~FloatMode() {
  std::fesetenv(&host_);
  set_vector_modes(host_vector_modes_);
}

}  // namespace lockstep
