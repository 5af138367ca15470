#include "capi/callbacks.h"

#include "capi/boundary.h"

namespace lockstep::capi {
namespace {

const char* stage_name(Progress::Stage stage) {
  switch (stage) {
    case Progress::Stage::download: return "download";
    case Progress::Stage::load: return "load";
    case Progress::Stage::convert: return "convert";
    case Progress::Stage::evaluate: break;
  }
  return "evaluate";
}

}  // namespace

ProgressHandler progress_handler(lockstep_progress_fn progress, void* user) {
  if (progress == nullptr) return {};
  return [=](const Progress& now) {
    const std::string item(now.item);
    const CallbackScope scope;
    return progress(user, stage_name(now.stage), item.c_str(), now.done, now.total) == 0;
  };
}

void Waker::set(lockstep_wake_fn callback, void* user) {
  const std::lock_guard lock(mutex_);
  wake_ = callback;
  user_ = user;
}

void Waker::close() {
  closed_ = true;
  if (!CallbackScope::active()) set(nullptr, nullptr);
}

void Waker::wake() {
  const std::lock_guard lock(mutex_);
  if (wake_ == nullptr || closed_) return;
  const CallbackScope scope;
  wake_(user_);
}

std::chrono::steady_clock::time_point deadline_in(std::int32_t timeout_ms) {
  using std::chrono::milliseconds;
  constexpr milliseconds kNever = std::chrono::years(100);
  return std::chrono::steady_clock::now() + (timeout_ms < 0 ? kNever : milliseconds(timeout_ms));
}

}  // namespace lockstep::capi
