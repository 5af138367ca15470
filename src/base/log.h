#pragma once

#include <fmt/core.h>

#include "lockstep/log.h"

namespace lockstep {

void log_message(LogLevel level, std::string_view message);

template <class... Args>
void notify(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  log_message(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace lockstep
