// A sampler that can go back to any earlier position, for callers who accept and rewind tokens
// themselves.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sampling/sampler.h"

namespace lockstep::sampling {

/// It keeps a copy of the sampler only at intervals, since a constraint may be large, and replays
/// the tokens after that copy.
class Timeline {
 public:
  explicit Timeline(const Sampler& start) : snapshots_{start}, current_(start) {}

  const Sampler& current() const { return current_; }
  /// The number of tokens accepted.
  std::size_t size() const { return accepted_.size(); }
  Token token(std::size_t position) const { return accepted_[position].pick.token; }

  /// Makes room for this many tokens in all.
  void reserve(std::size_t count) {
    accepted_.reserve(count);
    snapshots_.reserve(count / kSnapshotInterval + 1);
  }

  Token sample(std::span<const float> logits, Workspace& workspace,
               std::span<const float> negative_logits = {});
  /// Mirostat and adaptive-p learn from the token only if sample() has just picked it.
  void accept(Token token);
  /// For a pick that a copy of current() has made.
  void accept(const Pick& pick);
  bool end_reasoning();

  /// Goes back to just after the first `position` tokens were accepted.
  void rewind_to(std::size_t position);

  // These outlast a rewind.
  void reseed(std::int64_t seed);
  void set_choice(int index);
  void add_processor(LogitProcessor processor);

 private:
  static constexpr std::size_t kSnapshotInterval = 128;

  struct Accepted {
    Pick pick;
    bool ended_reasoning;  // before this token
  };

  void advance(const Accepted& accepted, std::size_t position);
  void replay();

  std::vector<Sampler> snapshots_;  // Entry i is at position i * kSnapshotInterval.
  Sampler current_;
  std::vector<Accepted> accepted_;
  std::optional<Pick> drawn_;     // at this position
  bool ended_reasoning_ = false;  // at this position
};

}  // namespace lockstep::sampling
