#include "sampling/stages/timeline.h"

#include <utility>

namespace lockstep::sampling {

Token Timeline::sample(std::span<const float> logits, Workspace& workspace,
                       std::span<const float> negative_logits) {
  return drawn_.emplace(current_.sample(logits, workspace, negative_logits)).token;
}

void Timeline::accept(Token token) {
  const Step step{drawn_ && drawn_->token == token ? *drawn_ : Pick{token}, ended_reasoning_};
  advance(step, size());
  steps_.push_back(step);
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
  steps_.resize(position);
  while (checkpoints_.size() > position / kCheckpointInterval + 1) checkpoints_.pop_back();
  drawn_.reset();
  ended_reasoning_ = false;
  replay();
}

void Timeline::reseed(std::int64_t seed) {
  for (Sampler& checkpoint : checkpoints_) checkpoint.reseed(seed);
  current_.reseed(seed);
}

void Timeline::set_choice(int index) {
  for (Sampler& checkpoint : checkpoints_) checkpoint.set_choice(index);
  current_.set_choice(index);
  drawn_.reset();
}

void Timeline::add_processor(LogitProcessor processor) {
  // A processor sees the whole history, which the later checkpoints may not have kept.
  checkpoints_.erase(checkpoints_.begin() + 1, checkpoints_.end());
  checkpoints_.front().add_processor(std::move(processor));
  replay();
}

void Timeline::advance(const Step& step, std::size_t position) {
  if (step.ended_reasoning) current_.end_reasoning();
  current_.accept(step.pick);
  if ((position + 1) % kCheckpointInterval == 0) checkpoints_.push_back(current_);
}

void Timeline::replay() {
  current_ = checkpoints_.back();
  for (std::size_t at = (checkpoints_.size() - 1) * kCheckpointInterval; at < size(); ++at) {
    advance(steps_[at], at);
  }
  if (ended_reasoning_) current_.end_reasoning();
}

}  // namespace lockstep::sampling
