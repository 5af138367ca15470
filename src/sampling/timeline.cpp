#include "sampling/timeline.h"

#include <utility>

namespace lockstep::sampling {

Token Timeline::sample(std::span<const float> logits, Workspace& workspace,
                       std::span<const float> negative_logits) {
  return drawn_.emplace(current_.sample(logits, workspace, negative_logits)).token;
}

void Timeline::accept(Token token) {
  accept(drawn_ && drawn_->token == token ? *drawn_ : Pick{token});
}

void Timeline::accept(const Pick& pick) {
  const Accepted accepted{pick, ended_reasoning_};
  advance(accepted, size());
  accepted_.push_back(accepted);
  drawn_.reset();
  ended_reasoning_ = false;
}

bool Timeline::end_reasoning() {
  if (!current_.end_reasoning()) return false;
  drawn_.reset();
  ended_reasoning_ = true;
  return true;
}

void Timeline::rewind_to(std::size_t position) {
  accepted_.resize(position);
  while (snapshots_.size() > position / kSnapshotInterval + 1) snapshots_.pop_back();
  drawn_.reset();
  ended_reasoning_ = false;
  replay();
}

void Timeline::reseed(std::int64_t seed) {
  for (Sampler& snapshot : snapshots_) snapshot.reseed(seed);
  current_.reseed(seed);
}

void Timeline::set_choice(int index) {
  for (Sampler& snapshot : snapshots_) snapshot.set_choice(index);
  current_.set_choice(index);
  drawn_.reset();
}

void Timeline::add_processor(LogitProcessor processor) {
  // A processor sees all the generated tokens, which the later snapshots may not have kept.
  snapshots_.erase(snapshots_.begin() + 1, snapshots_.end());
  snapshots_.front().add_processor(std::move(processor));
  replay();
}

void Timeline::advance(const Accepted& accepted, std::size_t position) {
  if (accepted.ended_reasoning) current_.end_reasoning();
  current_.accept(accepted.pick);
  if ((position + 1) % kSnapshotInterval == 0) snapshots_.push_back(current_);
}

void Timeline::replay() {
  current_ = snapshots_.back();
  for (std::size_t at = (snapshots_.size() - 1) * kSnapshotInterval; at < size(); ++at) {
    advance(accepted_[at], at);
  }
  if (ended_reasoning_) current_.end_reasoning();
}

}  // namespace lockstep::sampling
