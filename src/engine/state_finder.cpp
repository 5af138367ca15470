#include "engine/state_finder.h"

#include "engine/checkpoint_plan.h"

namespace lockstep::engine {
namespace {

/// Waiting for another request costs a step, in which about this many tokens ride along cheaply.
constexpr int kMinTokensWorthWaitingFor = 16;

struct Leader {
  Track* track = nullptr;
  int shared = 0;
  int min_gain = 0;
};

}  // namespace

void StateFinder::attach(Choice& choice, Track& track,
                         std::span<const std::unique_ptr<Choice>> running) {
  const StateKey wanted = choice.reusable(track);
  const bool shares = store_.caching() && choice.may_share();
  Reuse live;
  Leader leader;
  for (const std::unique_ptr<Choice>& other : running) {
    const bool sibling = &other->job() == &choice.job();
    if (!shares && !sibling) continue;
    for (Track& candidate : other->tracks()) {
      if (!candidate.attached()) continue;
      const int common = common_prefix(candidate.key(), wanted);
      live.consider(candidate.state(), std::min(common, candidate.evaluated()));
      const int shared = std::min(common, candidate.window().size() - 1);
      if (shared > std::max(candidate.evaluated(), leader.shared) && !other->stopped()) {
        leader = {&candidate, shared, sibling ? 1 : kMinTokensWorthWaitingFor};
      }
    }
  }

  const auto better = [&](Reuse stored) { return stored.length > live.length ? stored : live; };
  Reuse best = shares ? better(store_.memory().find(wanted)) : live;
  if (leader.track != nullptr && leader.shared - best.length >= leader.min_gain) {
    leader.track->pause_at(leader.shared);
    return;
  }
  if (shares) best = better(store_.improve_from_disk(wanted, best));
  track.attach(best.copy(runner_), checkpoints_for(choice, track, best.length), store_);
  choice.on_attached(track);
}

std::vector<int> StateFinder::checkpoints_for(const Choice& choice, const Track& track,
                                              int resume) const {
  if (runner_.caps().cuts_anywhere || !store_.caching()) return {};
  return plan_checkpoints(choice.job().tokenizer, track.tokens(), resume,
                          store_.memory().longest_common(choice.reusable(track)), checkpoints_);
}

}  // namespace lockstep::engine
