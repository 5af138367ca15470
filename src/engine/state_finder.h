#pragma once

#include <memory>
#include <span>

#include "engine/choice.h"
#include "engine/state_store.h"

namespace lockstep::engine {

/// Starts a track as far along as possible: from the cache, from disk, or from a running track.
class StateFinder {
 public:
  StateFinder(model::Runner& runner, StateStore& store, const CheckpointOptions& checkpoints)
      : runner_(runner), store_(store), checkpoints_(checkpoints) {}

  /// Leaves the track without a state if one of `running` is on its way to a longer shared prefix.
  /// That one will pause there, and a later call will fork it.
  void attach(Choice& choice, Track& track, std::span<const std::unique_ptr<Choice>> running);

 private:
  std::vector<int> checkpoints_for(const Choice& choice, const Track& track, int resume) const;

  model::Runner& runner_;
  StateStore& store_;
  CheckpointOptions checkpoints_;
};

}  // namespace lockstep::engine
