#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "model/runner.h"

namespace lockstep::engine {

/// Owns one of a runner's sequences, or none.
class State {
 public:
  State() = default;
  State(model::Runner& runner, model::SequenceId id) : runner_(&runner), id_(id) {}
  explicit State(model::Runner& runner) : State(runner, runner.create()) {}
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
  model::SequenceId id() const { return id_; }
  int length() const { return runner_ != nullptr ? runner_->length(id_) : 0; }
  std::size_t exclusive_bytes() const {
    return runner_ != nullptr ? runner_->exclusive_bytes(id_) : 0;
  }

  /// The most tokens, up to `length`, that it can be cut back to.
  int keepable(int length) const { return runner_->keepable(id_, length); }
  int truncate(int length) { return runner_->truncate(id_, length); }
  State fork() const { return {*runner_, runner_->fork(id_)}; }

 private:
  model::Runner* runner_ = nullptr;
  model::SequenceId id_ = 0;
};

/// A state that somebody else owns, and how many of its tokens are of use.
struct Reuse {
  const State* state = nullptr;
  int length = 0;

  /// Takes the other state instead if more of its first `common` tokens can be kept.
  void consider(const State& other, int common) {
    if (common <= length) return;
    if (const int kept = other.keepable(common); kept > length) *this = {&other, kept};
  }

  /// A state of the caller's own, with just those tokens.
  State copy(model::Runner& runner) const {
    if (state == nullptr) return State(runner);
    State result = state->fork();
    result.truncate(length);
    return result;
  }
};

/// Runners count tokens in ints, and no list here is longer than their context.
inline int count(std::span<const Token> tokens) { return static_cast<int>(tokens.size()); }

inline int common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

inline bool starts_with(std::span<const Token> tokens, std::span<const Token> prefix) {
  return prefix.size() <= tokens.size() && std::equal(prefix.begin(), prefix.end(), tokens.begin());
}

}  // namespace lockstep::engine
