#include "engine/embedding/batcher.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/float_mode.h"

namespace lockstep::engine {

Batcher::Batcher(std::unique_ptr<model::PassageReader> reader, std::size_t width,
                 std::size_t batch_tokens)
    : reader_(std::move(reader)), width_(width), batch_tokens_(batch_tokens) {}

std::vector<std::vector<float>> Batcher::pool(std::span<const Passage> passages, Pooling pooling,
                                              const ProgressHandler& on_progress) {
  if (passages.empty()) return {};
  Call call{.job = {passages, pooling, width_, reader_->is_causal()}};
  const std::uint64_t total = call.job.total_tokens();

  std::unique_lock lock(mutex_);
  waiting_.push_back(&call);
  // Another leader may end the call while its handler runs, and the handler must hear of that too.
  for (bool ended = false; !ended;) {
    if (!call.ended && in_pass_) {
      pass_ended_.wait(lock, [&, seen = passes_] { return passes_ != seen; });
    } else if (!call.ended) {
      lead_pass(lock);
    }
    ended = call.ended;
    if (!on_progress || call.error) continue;
    const Progress progress{Progress::Stage::evaluate, {}, call.tokens_read, total};
    lock.unlock();
    std::exception_ptr stop;
    try {
      if (!on_progress(progress)) fail(ErrorKind::cancelled, "stopped on request");
    } catch (...) {
      stop = std::current_exception();
    }
    lock.lock();
    // A pass may be reading the passages, so the call leaves only when a leader has ended it.
    if (stop) call.error = stop;
  }
  lock.unlock();
  if (call.error) std::rethrow_exception(call.error);
  return std::move(call.job.pooled());
}

std::size_t Batcher::release_memory() {
  std::unique_lock lock(mutex_);
  if (!in_pass_) return reader_->release_memory();
  // A leader may start its next pass without letting go of the lock, so it does the releasing.
  wants_release_ = true;
  pass_ended_.wait(lock, [&, seen = passes_] { return passes_ != seen; });
  return std::exchange(released_bytes_, 0);
}

// Runs a pass, unless a call has been cancelled: then it only lets that one go.
void Batcher::lead_pass(std::unique_lock<std::mutex>& lock) {
  std::vector<Call*> served;
  std::exception_ptr error;
  in_pass_ = true;
  try {
    if (std::ranges::none_of(waiting_, [](const Call* call) { return bool(call->error); })) {
      const std::vector<Call*> calls(waiting_.begin(), waiting_.end());
      waiting_.splice(waiting_.end(), waiting_, waiting_.begin());
      lock.unlock();
      run_pass(calls, served);
    }
  } catch (...) {
    error = std::current_exception();
  }
  if (!lock) lock.lock();
  waiting_.remove_if([&](Call* call) {
    // A failure before any call was served is everyone's, or the next pass would only repeat it.
    if (error && (served.empty() || std::ranges::count(served, call) > 0)) call->error = error;
    call->tokens_read = call->job.tokens_read();
    call->ended = call->error || call->job.is_complete();
    if (call->ended) call->job.drop_states();
    return call->ended;
  });
  if (std::exchange(wants_release_, false)) released_bytes_ += reader_->release_memory();
  in_pass_ = false;
  ++passes_;
  pass_ended_.notify_all();
}

// `served` gets the call of each piece.
void Batcher::run_pass(std::span<Call* const> calls, std::vector<Call*>& served) {
  const FloatMode float_mode;
  std::vector<Piece> pieces;
  std::size_t tokens = 0;
  for (bool grew = true; grew && tokens < batch_tokens_;) {
    grew = false;
    for (Call* call : calls) {
      // An encoder's input is read whole, so one that is longer than a batch has a pass to itself.
      const bool unlimited = tokens == 0 && !reader_->is_causal();
      served.push_back(call);
      std::optional<Piece> piece =
          call->job.take(unlimited ? std::numeric_limits<int>::max()
                                   : batch_tokens_ - std::min(tokens, batch_tokens_));
      if (!piece) {
        served.pop_back();
        continue;
      }
      tokens += piece->tokens.size();
      pieces.push_back(std::move(*piece));
      grew = true;
    }
  }
  model::HiddenStates states = reader_->read(pieces);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const std::size_t rows = pieces[i].wanted.size();
    served[i]->job.give_back(std::move(pieces[i]), states);
    states.values = states[rows];
  }
}

}  // namespace lockstep::engine
