#include "os/stack.h"

#include <algorithm>

namespace lockstep {

bool stack_is_nearly_full() {
  constexpr std::size_t kReserveBytes = std::size_t{128} << 10;
  thread_local const StackExtent stack = thread_stack();
  // An address below the stack wraps round to a large number.
  const auto left = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - stack.lowest;
  return left < std::min(kReserveBytes, stack.bytes / 4);
}

}  // namespace lockstep
