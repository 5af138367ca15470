// The stack of the calling thread. Apple's systems give most threads only 512 KiB, and a host may
// call us on less.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

struct StackExtent {
  std::uintptr_t lowest = 0;
  std::size_t bytes = 0;  ///< 0 if the system does not say.
};

StackExtent thread_stack();

/// Whether less than 128 KiB is left, or less than a quarter of a stack smaller than 512 KiB. It is
/// false on a stack that the host has made itself, as for a coroutine.
bool stack_is_nearly_full();

}  // namespace lockstep
