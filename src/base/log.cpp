#include "base/log.h"

#include <mutex>

namespace lockstep {
namespace {

std::mutex log_mutex;
LogHandler log_handler;

}  // namespace

void set_log_handler(LogHandler handler) {
  const std::lock_guard lock(log_mutex);
  log_handler = std::move(handler);
}

void log_message(LogLevel level, std::string_view message) {
  const std::lock_guard lock(log_mutex);
  if (log_handler) log_handler(level, message);
}

}  // namespace lockstep
