#pragma once

#include <functional>
#include <string_view>

namespace lockstep {

enum class LogLevel { debug, info, warning };

using LogHandler = std::function<void(LogLevel, std::string_view message)>;

/// Sets where the library's notices go; without a handler they are dropped. The handler may be
/// called from any thread, one call at a time, and must not call the library.
void set_log_handler(LogHandler handler);

}  // namespace lockstep
