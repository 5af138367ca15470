#include "engine/cache/state_finder.h"

#include "engine/cache/checkpoint_plan.h"

namespace lockstep::engine {
namespace {

/// Waiting for another request costs a step, in which about this many tokens ride along cheaply.
constexpr int kMinTokensWorthWaitingFor = 16;

struct Leader {
  Track* track = nullptr;
  int shared = 0;
  int min_gain = 0;
};

/// A quick test that most tracks fail once a good one has been found.
bool may_share_more_than(int length, const StateKey& a, const StateKey& b) {
  return a.salt == b.salt && length < std::min(count(a.tokens), count(b.tokens)) &&
         a.tokens[length] == b.tokens[length];
}

}  // namespace

void StateFinder::attach(Choice& choice, Track& track,
                         std::span<const std::unique_ptr<Choice>> running) {
  const StateKey wanted = choice.reusable(track);
  const bool shares = store_.caching() && choice.may_share();
  Reuse live;
  Leader leader;
  std::array<KnownPrompt, Choice::kMaxTracks> known{};
  for (const std::unique_ptr<Choice>& other : running) {
    const bool sibling = &other->job() == &choice.job();
    if (!shares && !sibling) continue;
    for (std::size_t i = 0; i < other->tracks().size(); ++i) {
      Track& candidate = other->tracks()[i];
      if (!candidate.attached() || !may_share_more_than(live.length, candidate.key(), wanted))
        continue;
      const int common = common_with(candidate, wanted, known[i]);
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

void StateFinder::attach_to_twin(Choice& choice, Track& track, Track& twin) {
  if (!twin.attached()) return;
  if (twin.pending() > 1) {
    twin.pause_at(twin.window().size() - 1);
    return;
  }
  track.attach(twin.state().fork(), {}, store_);
  choice.on_attached(track);
}

/// The choices of a request are neighbours and share their prompt, so it is compared only once.
int StateFinder::common_with(const Track& candidate, const StateKey& wanted, KnownPrompt& known) {
  const auto compare = [&](std::span<const Token> tokens, int start) {
    const int more = common_prefix(tokens.subspan(start), wanted.tokens.subspan(start));
    compared_tokens_ += more + 1;
    return start + more;
  };
  const ContextWindow& window = candidate.window();
  if (window.shifted()) return compare(window.tokens(), 0);
  const std::span<const Token> prompt = window.prompt();
  if (known.tokens != prompt.data()) known = {prompt.data(), compare(prompt, 0)};
  return known.common < count(prompt) ? known.common : compare(window.tokens(), known.common);
}

std::vector<int> StateFinder::checkpoints_for(const Choice& choice, const Track& track,
                                              int resume) const {
  if (runner_.caps().cuts_anywhere || !store_.caching()) return {};
  return plan_checkpoints(choice.job().tokenizer, track.tokens(), resume,
                          store_.memory().longest_common(choice.reusable(track)), checkpoints_);
}

}  // namespace lockstep::engine
