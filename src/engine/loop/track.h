#pragma once

#include <span>
#include <vector>

#include "engine/cache/state_store.h"
#include "engine/loop/context_window.h"

namespace lockstep::engine {

/// A list of tokens, and the model's state for some prefix of it. The state can be taken away at
/// any time and caught up again. Reading a prompt, decoding, resuming after a pause, and going on
/// after a rewind or a shift are all that one thing: evaluating the pending tokens.
class Track {
 public:
  /// With `anchored`, a model that cannot be cut back keeps a few recent states for rewind().
  Track(ContextWindow window, model::Salt salt, bool anchored)
      : window_(std::move(window)), salt_(salt), anchored_(anchored) {}

  const ContextWindow& window() const { return window_; }
  std::span<const Token> tokens() const { return window_.tokens(); }
  StateKey key() const { return {salt_, tokens()}; }
  const State& state() const { return state_; }
  bool attached() const { return static_cast<bool>(state_); }
  /// The leading tokens that the state holds.
  int evaluated() const { return evaluated_; }
  int pending() const { return window_.size() - evaluated_; }

  /// `state` holds a prefix of the tokens. The store gets a copy at each of `checkpoints`.
  void attach(State state, std::vector<int> checkpoints, StateStore& store);
  /// Gives up the state, which holds the first length() tokens.
  State detach();

  /// Makes the next feed end at `length` at the latest, so that another track can fork it there.
  void pause_at(int length) { pause_ = std::min(pause_, length); }
  /// How many tokens the next feed may take.
  int reach() const;

  /// The step has evaluated this many pending tokens.
  void fed(int count);
  void push(Token token);
  /// Takes back the newest `count` tokens, and leaves the one before them pending for its logits.
  void rewind(int count);
  /// The step has evaluated the token just pushed too, as part of a draft.
  void confirm() { ++evaluated_; }
  /// Ends a step. Cuts rejected and discarded tokens from the state, or drops a state that cannot
  /// be cut. The newest `revocable` tokens may yet be taken back.
  void settle(int revocable, StateStore& store);

  /// How many leading tokens have stayed as they were at the last call.
  int take_unchanged() { return std::exchange(unchanged_, window_.size()); }

 private:
  static constexpr int kNoPause = std::numeric_limits<int>::max();

  void keep_only(int length);
  void cut_state();
  void take_copies(int revocable, StateStore& store);

  ContextWindow window_;
  model::Salt salt_;
  State state_;
  int evaluated_ = 0;
  int unchanged_ = 0;
  int pause_ = kNoPause;
  std::vector<int> checkpoints_;  // still to take, ascending
  bool anchored_;
  std::vector<State> anchors_;  // ascending
};

}  // namespace lockstep::engine
