#pragma once

#include <fmt/format.h>

#include <atomic>

#include "server/failure.h"

namespace lockstep::server {

/// The most prompts in one request, and the most choices of all of them together.
inline constexpr int kMaxChoices = 1024;

/// Counts the requests that one model runs or keeps waiting, and turns away those past a limit.
class Queue {
 public:
  explicit Queue(int capacity) : capacity_(capacity) {}

  int size() const { return size_; }
  int capacity() const { return capacity_; }

  /// A request's place, from before its body is parsed to its end. No room is a 429.
  class Place {
   public:
    explicit Place(Queue& queue) : queue_(queue) { take(1, queue_.capacity_); }
    ~Place() { queue_.size_ -= held_; }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

    /// Each prompt counts as a request. They may overfill the queue, or a long list could never
    /// run.
    void widen(int prompts) {
      if (prompts > held_) take(prompts - held_, queue_.capacity_ + kMaxChoices);
    }

   private:
    void take(int count, int limit) {
      int size = queue_.size_;
      do {
        if (size + count <= limit) continue;
        throw Failure(429,
                      fmt::format("the queue is full: {} requests are running or waiting", size));
      } while (!queue_.size_.compare_exchange_weak(size, size + count));
      held_ += count;
    }

    Queue& queue_;
    int held_ = 0;
  };

 private:
  int capacity_;
  std::atomic<int> size_ = 0;
};

}  // namespace lockstep::server
