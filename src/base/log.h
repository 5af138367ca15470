// Sends messages to the application's log handler, and collects warnings for a request's result.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "lockstep/log.h"

namespace lockstep {

void log_message(LogLevel level, std::string_view message);

template <class... Args>
void notify(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  log_message(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// While one of these lives, the warnings that its thread logs are also kept, so that they can go
/// to the caller in a result. Collectors nest: an inner one starts with the warnings of the outer,
/// and a new warning reaches both. So a collector around reading a request and starting it puts the
/// warnings of both into the Result.
class WarningCollector {
 public:
  /// Later warnings still go to the log.
  static constexpr std::size_t kMaxWarnings = 1000;

  WarningCollector();
  ~WarningCollector();
  WarningCollector(const WarningCollector&) = delete;
  WarningCollector& operator=(const WarningCollector&) = delete;

  /// In order, and each different text once.
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  friend void log_message(LogLevel level, std::string_view message);

  WarningCollector* outer_;
  std::vector<std::string> warnings_;
};

}  // namespace lockstep
