#include "base/log.h"

#include <algorithm>
#include <mutex>

namespace lockstep {
namespace {

std::mutex log_mutex;
LogHandler log_handler;
thread_local WarningCollector* innermost_collector = nullptr;

}  // namespace

void set_log_handler(LogHandler handler) {
  const std::lock_guard lock(log_mutex);
  log_handler = std::move(handler);
}

WarningCollector::WarningCollector() : outer_(innermost_collector) {
  if (outer_ != nullptr) warnings_ = outer_->warnings_;
  innermost_collector = this;
}

WarningCollector::~WarningCollector() { innermost_collector = outer_; }

void log_message(LogLevel level, std::string_view message) {
  WarningCollector* collector = level == LogLevel::warning ? innermost_collector : nullptr;
  for (; collector != nullptr; collector = collector->outer_) {
    std::vector<std::string>& kept = collector->warnings_;
    const bool is_new = std::ranges::find(kept, message) == kept.end();
    if (is_new && kept.size() < WarningCollector::kMaxWarnings) kept.emplace_back(message);
  }
  const std::lock_guard lock(log_mutex);
  if (log_handler) log_handler(level, message);
}

}  // namespace lockstep
