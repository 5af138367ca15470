// Drafting and caching only save time, so when they fail the request goes on without them.
#pragma once

#include <exception>
#include <string_view>

#include "base/log.h"

namespace lockstep::engine {

/// Runs `work`, and says whether it returned. If it throws, this logs "`consequence`: the cause".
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

}  // namespace lockstep::engine
