// The tokens that the model sees for one choice, and the model's state for them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/cache/state_store.h"
#include "lockstep/params.h"

namespace lockstep::engine {

/// How many leading tokens of a prompt are safe from trimming and shifting, by `params.n_keep`.
int protected_tokens(const Params& params, std::size_t prompt_length);

/// The prompt and the output, less the tokens that context shifts have removed. They depend on the
/// prompt and the output alone, so a shift always comes at the same token, and taking that token
/// back undoes the shift. A context with media never shifts.
///
/// Copies share the prompt until their first push(), so a request's waiting choices cost little.
class ContextWindow {
 public:
  /// `prompt` is shorter than `params.n_ctx`.
  ContextWindow(std::vector<Token> prompt, const Params& params);

  std::span<const Token> tokens() const { return tokens_.empty() ? *prompt_ : tokens_; }
  /// All copies return the same memory. tokens() starts with it unless the context has shifted.
  std::span<const Token> prompt() const { return *prompt_; }
  /// Whether the tokens are the prompt and no more.
  bool at_prompt() const { return !shifted() && tokens().size() == prompt_->size(); }
  int size() const { return static_cast<int>(tokens().size()); }
  /// How many tokens can be pushed until the context is full or shifts.
  int room() const { return capacity_ - size(); }
  bool shifted() const { return !removed_.empty(); }

  /// Makes the first push() reserve memory for this many more tokens.
  void reserve(std::size_t more) { reserved_ = more; }

  /// Both return how many leading tokens have stayed where they were.
  int push(Token token);
  int pop();

 private:
  std::shared_ptr<const std::vector<Token>> prompt_;
  std::vector<Token> tokens_;  // empty until the first push()
  std::vector<Token> removed_;
  std::size_t reserved_ = 0;
  int capacity_;
  int protected_ = 0;
  int shift_ = 0;  // tokens that a shift removes; 0 if the request allows none
};

/// The copies of a state that are to go into the cache.
struct Checkpoints {
  std::vector<int> lengths;  // ascending
  bool in_question = false;
};

/// A list of tokens, and the model's state for some prefix of it. The state can be taken away at
/// any time and caught up again. Reading a prompt, decoding, resuming after a pause, and going on
/// after a rewind or a shift are all that one thing: evaluating the pending tokens.
class Track {
 public:
  /// Anchors are recent copies of the state, which make rewind() cheap for a model whose state
  /// cannot be truncated. The track keeps them if `anchored` is set. `media` is the job's, and
  /// null for a negative prompt.
  Track(ContextWindow window, model::Salt salt, bool anchored,
        std::vector<model::PlacedChunk>* media)
      : window_(std::move(window)), salt_(salt), media_(media), anchored_(anchored) {}

  const ContextWindow& window() const { return window_; }
  std::span<const Token> tokens() const { return window_.tokens(); }
  StateKey key() const { return {salt_, tokens(), chunks()}; }
  const std::vector<model::PlacedChunk>* media() const { return media_; }
  const State& state() const { return state_; }
  bool attached() const { return static_cast<bool>(state_); }
  /// The leading tokens that the state holds.
  int evaluated() const { return evaluated_; }
  int pending() const { return window_.size() - evaluated_; }

  /// `state` holds a prefix of the tokens. The store gets a copy at each of `checkpoints`.
  void attach(State state, Checkpoints checkpoints, StateStore& store);
  /// Gives up the state, which holds the first length() tokens.
  State detach();

  /// Makes the next feed end at `length` at the latest, so that another track can fork it there.
  void pause_at(int length);
  /// How many tokens the next feed may take. It stops before a chunk that is not encoded.
  int reach() const;
  /// The most of the next `count` tokens that leave no chunk in parts that must be fed whole.
  int uncut(int count) const;
  /// The chunk that holds the next token to evaluate, if it has a state and there is one.
  model::PlacedChunk* reached_chunk() const;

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

  /// How many leading tokens are unchanged since the previous call.
  int take_unchanged() { return std::exchange(unchanged_, window_.size()); }

 private:
  static constexpr int kNoPause = std::numeric_limits<int>::max();

  std::span<model::PlacedChunk> chunks() const {
    return media_ != nullptr ? std::span(*media_) : std::span<model::PlacedChunk>();
  }
  /// The chunk that must be fed whole and that a feed up to `length` would cut, or null.
  const model::PlacedChunk* cut_chunk(int length) const;
  void keep_only(int length);
  void cut_state();
  void take_copies(int revocable, StateStore& store);

  ContextWindow window_;
  model::Salt salt_;
  std::vector<model::PlacedChunk>* media_;
  State state_;
  int evaluated_ = 0;
  int unchanged_ = 0;
  int pause_ = kNoPause;
  Checkpoints checkpoints_;  // those that are still to be taken
  bool anchored_;
  std::vector<State> anchors_;  // ascending
};

}  // namespace lockstep::engine
