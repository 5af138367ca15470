// Wakes a host's event loop.

#pragma once

#include <unistd.h>

#include <cstdint>

namespace lockstep {

/// Makes a non-blocking eventfd or pipe readable. One that is full has a wake waiting already.
inline void wake_descriptor(int descriptor) {
  const std::uint64_t one = 1;
  [[maybe_unused]] const auto written = write(descriptor, &one, sizeof one);
}

}  // namespace lockstep
