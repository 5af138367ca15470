#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace lockstep::engine {

/// A mutex that serves in order of arrival. With an ordinary one, the step loop would take it again
/// before a waiting thread had woken.
class TurnLock {
 public:
  void lock() {
    std::unique_lock guard(mutex_);
    const std::uint64_t ticket = issued_++;
    served_changed_.wait(guard, [&] { return serving_ == ticket; });
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    ++serving_;
    served_changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable served_changed_;
  std::uint64_t issued_ = 0;
  std::uint64_t serving_ = 0;
};

}  // namespace lockstep::engine
