#include "engine/branch_sampler.h"

#include "base/error.h"

namespace lockstep::engine {

void BranchSampler::set_choice(int index) {
  first_.set_choice(index);
  current_.set_choice(index);
  drawn_.reset();
}

Token BranchSampler::sample(std::span<const float> logits, sampling::Workspace& workspace) {
  return drawn_.emplace(current_.sample(logits, workspace)).token;
}

void BranchSampler::check(std::span<const Token> tokens) const {
  std::optional<sampling::Sampler> trial;  // a copy allocates, so a single token makes none
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (!(trial ? *trial : current_).allows(tokens[i])) {
      fail(ErrorKind::invalid_argument, "the branch's grammar forbids token {} at position {}",
           tokens[i], start_ + accepted_.size() + i);
    }
    if (i + 1 == tokens.size()) break;
    if (!trial) trial = current_;
    trial->accept(tokens[i]);
  }
}

void BranchSampler::accept(Token token) {
  const sampling::Pick pick = drawn_ && drawn_->token == token ? *drawn_ : sampling::Pick{token};
  drawn_.reset();
  current_.accept(pick);
  accepted_.push_back(pick);
}

void BranchSampler::rewind(std::size_t length) {
  accepted_.resize(length - start_);
  drawn_.reset();
  current_ = first_;
  for (const sampling::Pick& pick : accepted_) current_.accept(pick);
}

}  // namespace lockstep::engine
