#include "cli/batch_workers.h"

namespace lockstep::cli {
namespace {

/// No further line starts while this much waits for a slow line or a slow reader.
constexpr std::size_t kMaxWaitingBytes = std::size_t{64} << 20;

}  // namespace

BatchWorkers::BatchWorkers(std::size_t first, std::size_t end, int threads, Work work)
    : end_(end), work_(std::move(work)), next_to_start_(first), next_to_hand_over_(first) {
  while (std::ssize(threads_) < threads && threads_.size() < end - first) {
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
  if (stop.stop_requested() || next_to_start_ == end_) return std::nullopt;
  return next_to_start_++;
}

void BatchWorkers::run(const std::stop_token& stop) {
  while (const std::optional<std::size_t> index = take_index(stop)) {
    Outcome outcome;
    try {
      outcome.result = work_(*index, stop);
    } catch (...) {
      outcome.failure = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    waiting_bytes_ += outcome.result.text.size();
    waiting_.emplace(*index, std::move(outcome));
    if (*index == next_to_hand_over_) has_next_.notify_one();
  }
}

std::optional<BatchResult> BatchWorkers::next(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!has_next_.wait_for(lock, patience, [&] { return waiting_.contains(next_to_hand_over_); })) {
    return std::nullopt;
  }
  Outcome outcome = std::move(waiting_.extract(next_to_hand_over_++).mapped());
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  waiting_bytes_ -= outcome.result.text.size();
  has_room_.notify_all();
  return std::move(outcome.result);
}

std::size_t BatchWorkers::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

}  // namespace lockstep::cli
