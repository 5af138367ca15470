#include "batch/workers.h"

namespace lockstep::batch {
namespace {

/// No further line starts while this much waits for a slow line or a slow reader.
constexpr std::size_t kMaxWaitingBytes = std::size_t{64} << 20;

}  // namespace

BatchWorkers::BatchWorkers(std::size_t count, int threads, Work work)
    : work_(std::move(work)), end_(count) {
  while (std::ssize(threads_) < threads && threads_.size() < count) {
    threads_.emplace_back([this](const std::stop_token& stop) { run(stop); });
  }
}

BatchWorkers::~BatchWorkers() {
  // All at once: a thread that was stopped last could start a line in the meantime.
  for (std::jthread& thread : threads_) thread.request_stop();
}

std::optional<std::size_t> BatchWorkers::take_index(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, stop, [&] { return waiting_bytes_ < kMaxWaitingBytes; });
  if (stop.stop_requested() || next_to_start_ >= end_) return std::nullopt;
  return next_to_start_++;
}

void BatchWorkers::run(const std::stop_token& stop) {
  while (const std::optional<std::size_t> index = take_index(stop)) {
    try {
      BatchResult result = work_(*index, stop);
      const std::lock_guard lock(mutex_);
      waiting_bytes_ += waiting_.emplace(*index, std::move(result)).first->second.text.size();
    } catch (...) {
      // Nothing here allocates, since it may be memory that ran out.
      const std::lock_guard lock(mutex_);
      if (*index < end_) {
        end_ = *index;
        failure_ = std::current_exception();
      }
    }
    has_next_.notify_one();
  }
}

std::optional<BatchResult> BatchWorkers::next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto has_failed = [&] { return failure_ && next_to_hand_over_ == end_; };
  const auto is_ready = [&] { return has_failed() || waiting_.contains(next_to_hand_over_); };
  if (!has_next_.wait_for(lock, patience, is_ready)) return std::nullopt;
  if (has_failed()) std::rethrow_exception(failure_);
  BatchResult result = std::move(waiting_.extract(next_to_hand_over_++).mapped());
  waiting_bytes_ -= result.text.size();
  has_room_.notify_all();
  return result;
}

std::size_t BatchWorkers::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

}  // namespace lockstep::batch
