#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "lockstep/lockstep_c.h"
#include "lockstep/progress.h"

/// The host's progress and wake callbacks, and its timeouts.
namespace lockstep::capi {

/// Empty for a null callback.
ProgressHandler progress_handler(lockstep_progress_fn progress, void* user);

/// Holds the lockstep_wake_fn of one handle.
class Waker {
 public:
  /// Waits for a call of the earlier one to return.
  void set(lockstep_wake_fn callback, void* user);
  /// Likewise, unless this is itself a callback. No call starts afterwards.
  void close();
  void wake();

 private:
  std::mutex mutex_;
  lockstep_wake_fn wake_ = nullptr;
  void* user_ = nullptr;
  std::atomic<bool> closed_ = false;
};

/// The end of a `timeout_ms`, which if negative is never reached.
std::chrono::steady_clock::time_point deadline_in(std::int32_t timeout_ms);

}  // namespace lockstep::capi
