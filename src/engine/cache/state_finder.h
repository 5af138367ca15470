#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "engine/cache/state_store.h"
#include "engine/loop/choice.h"

namespace lockstep::engine {

/// Starts a track as far along as possible: from the cache, from disk, or from a running track.
class StateFinder {
 public:
  StateFinder(model::Runner& runner, StateStore& store, const CheckpointOptions& checkpoints)
      : runner_(runner), store_(store), checkpoints_(checkpoints) {}

  /// Leaves the track without a state if one of `running` is on its way to a longer shared prefix.
  /// That one will pause there, and a later call will fork it.
  void attach(Choice& choice, Track& track, std::span<const std::unique_ptr<Choice>> running);

  /// The same without a search, when `twin` belongs to an earlier choice of the same request and
  /// both hold just the prompt. The twin has searched already, and reads the prompt for both.
  void attach_to_twin(Choice& choice, Track& track, Track& twin);

  /// How many tokens of running tracks the searches have compared.
  std::uint64_t compared_tokens() const { return compared_tokens_; }

 private:
  /// What the key being searched for has in common with the prompt that was last compared with it.
  struct KnownPrompt {
    const Token* tokens = nullptr;
    int common = 0;
  };

  int common_with(const Track& candidate, const StateKey& wanted, KnownPrompt& known);
  std::vector<int> checkpoints_for(const Choice& choice, const Track& track, int resume) const;

  model::Runner& runner_;
  StateStore& store_;
  CheckpointOptions checkpoints_;
  std::uint64_t compared_tokens_ = 0;
};

}  // namespace lockstep::engine
