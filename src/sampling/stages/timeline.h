#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sampling/sampler.h"

namespace lockstep::sampling {

/// A sampler that can go back to any earlier position, for callers who deal in bare tokens. It
/// keeps a copy only now and then, since a constraint may be large, and replays the rest.
class Timeline {
 public:
  explicit Timeline(const Sampler& start) : checkpoints_{start}, current_(start) {}

  const Sampler& current() const { return current_; }
  /// The number of tokens accepted.
  std::size_t size() const { return steps_.size(); }
  Token token(std::size_t position) const { return steps_[position].pick.token; }

  /// Makes room for this many tokens in all.
  void reserve(std::size_t count) {
    steps_.reserve(count);
    checkpoints_.reserve(count / kCheckpointInterval + 1);
  }

  Token sample(std::span<const float> logits, Workspace& workspace,
               std::span<const float> negative_logits = {});
  /// Mirostat and adaptive-p learn from the token only if sample() has just picked it.
  void accept(Token token);
  bool end_reasoning();

  /// Goes back to just after the first `position` tokens were accepted.
  void rewind_to(std::size_t position);

  // These outlast a rewind.
  void reseed(std::int64_t seed);
  void set_choice(int index);
  void add_processor(LogitProcessor processor);

 private:
  static constexpr std::size_t kCheckpointInterval = 128;

  struct Step {
    Pick pick;
    bool ended_reasoning;  // before this token
  };

  void advance(const Step& step, std::size_t position);
  void replay();

  std::vector<Sampler> checkpoints_;  // Entry i is at position i * kCheckpointInterval.
  Sampler current_;
  std::vector<Step> steps_;
  std::optional<Pick> drawn_;     // at this position
  bool ended_reasoning_ = false;  // at this position
};

}  // namespace lockstep::sampling
