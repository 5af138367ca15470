// Wakes a host's event loop.
#pragma once

#include <cstdint>

namespace lockstep {

/// Makes a non-blocking eventfd, pipe or socket readable, by writing eight bytes to it. On Windows
/// it must be a socket. One that is full has a wake waiting already.
void wake_descriptor(std::intptr_t descriptor);

}  // namespace lockstep
