// An owning handle to one of a runner's sequences.
#pragma once

#include <utility>

#include "model/runner.h"

namespace lockstep::model {

/// Owns one of a runner's sequences, or none.
class State {
 public:
  State() = default;
  State(Runner& runner, SequenceId id) : runner_(&runner), id_(id) {}
  explicit State(Runner& runner) : State(runner, runner.create()) {}
  ~State() {
    if (runner_ != nullptr) runner_->drop(id_);
  }
  State(State&& other) noexcept : runner_(std::exchange(other.runner_, nullptr)), id_(other.id_) {}
  State& operator=(State&& other) noexcept {
    State taken(std::move(other));
    std::swap(runner_, taken.runner_);
    std::swap(id_, taken.id_);
    return *this;
  }

  explicit operator bool() const { return runner_ != nullptr; }
  SequenceId id() const { return id_; }
  int length() const { return runner_ != nullptr ? runner_->length(id_) : 0; }
  std::size_t exclusive_bytes() const {
    return runner_ != nullptr ? runner_->exclusive_bytes(id_) : 0;
  }

  /// The most tokens, up to `length`, that it can be cut back to.
  int keepable(int length) const { return runner_->keepable(id_, length); }
  int truncate(int length) { return runner_->truncate(id_, length); }
  State fork() const { return {*runner_, runner_->fork(id_)}; }

 private:
  Runner* runner_ = nullptr;
  SequenceId id_ = 0;
};

}  // namespace lockstep::model
