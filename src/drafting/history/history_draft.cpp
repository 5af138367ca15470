#include "drafting/history/history_draft.h"

#include <algorithm>
#include <utility>

namespace lockstep::drafting {

void HistoryDraft::begin(const Proposal& proposal, const History* sibling) {
  history_.begin(proposal, sibling);
  record_.begin(proposal.tokens);
  proposal_ = &proposal;
  line_.clear();
  followed_ = given_ = 0;
  ended_ = left_ = false;
}

std::span<const DraftToken> HistoryDraft::draft(double least_chance, int least_length,
                                                Features& features) {
  least_chance_ = least_chance;
  lengthen(1, least_length, features);
  for (const DraftToken& drafted : line_) record_.add(drafted);
  return record_.draft();
}

void HistoryDraft::rewind() {
  if (std::exchange(followed_, 0) == 0) return;
  line_.assign(record_.draft().begin(), record_.draft().end());
  ended_ = false;
  left_ = true;
}

void HistoryDraft::follow(std::span<const DraftToken> other, Features& features) {
  if (followed_ == line_.size() || line_[followed_].token != other.back().token) {
    line_.resize(followed_);
    line_.push_back(other.back());
    left_ = left_ || given_ > followed_;
    ended_ = false;
  }
  ++followed_;
  lengthen(prefix_chance(other), 0, features);
}

/// `chance` is that of the tokens followed. The continuation gets a token if there is one, however
/// unlikely, since a cheap model's pick is weighed against it.
void HistoryDraft::lengthen(double chance, int least_length, Features& features) {
  for (const DraftToken& drafted : continuation()) chance *= drafted.chance;
  while (!ended_ && std::ssize(line_) < proposal_->max_tokens &&
         (continuation().empty() || chance >= least_chance_ || std::ssize(line_) < least_length)) {
    if (std::exchange(left_, false)) {
      history_.restart(*proposal_);
      given_ = 0;
    }
    while (given_ < line_.size()) history_.extend(line_[given_++].token);
    std::optional<DraftToken> next = history_.next_token(features);
    ended_ = !next || !may_draft(*next, *proposal_->params, tokenizer_);
    if (ended_) return;
    next->chance = static_cast<float>(record_.calibration().chance(next->confidence, line_.size()));
    chance *= next->chance;
    line_.push_back(*next);
  }
}

}  // namespace lockstep::drafting
