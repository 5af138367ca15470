// Work whose failure is only worth a warning.
#pragma once

#include <exception>
#include <string_view>

#include "base/log.h"

namespace lockstep {

/// Runs work that only saves time, such as caching or drafting, so that a request can go on without
/// it. If `work` throws, this logs `consequence` with the cause and returns false.
template <class Work>
bool try_optional(std::string_view consequence, const Work& work) noexcept {
  try {
    try {
      work();
      return true;
    } catch (const std::exception& error) {
      notify(LogLevel::warning, "{}: {}", consequence, error.what());
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // There is no memory for the warning either, or the exception has no message.
  }
  return false;
}

}  // namespace lockstep
