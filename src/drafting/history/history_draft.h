// History's draft for one choice: first its own, and then its continuation of a cheap model's.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "drafting/history/history.h"
#include "drafting/track_record.h"

namespace lockstep::drafting {

/// In each step, call begin() and draft(), and then follow() for each token of another draft.
class HistoryDraft {
 public:
  HistoryDraft(const tokenizer::Tokenizer& tokenizer, SharedHistory* shared, model::Salt salt)
      : tokenizer_(tokenizer), history_(tokenizer, shared, salt) {}

  History& history() { return history_; }

  /// As History::begin(). The proposal must last until the step's drafts are done.
  void begin(const Proposal& proposal, const History* sibling);
  /// History's own draft. It ends with the first token past `least_length` whose prefix has less
  /// than `least_chance`. Once begun, the drafts of different choices can be made on any threads.
  std::span<const DraftToken> draft(double least_chance, int least_length, Features& features);

  /// Goes back to the start, for a draft that follow() will be shown.
  void rewind();
  /// `other` is that draft, which has grown by one token.
  void follow(std::span<const DraftToken> other, Features& features);
  /// What history would draft after the tokens followed. Their `prefix_chance` is not set.
  std::span<const DraftToken> continuation() const { return std::span(line_).subspan(followed_); }

 private:
  /// The prior variance of the error in history's log-odds. It is small, because they were fitted.
  static constexpr double kVariance = 0.3;

  void lengthen(double chance, int least_length, Features& features);

  const tokenizer::Tokenizer& tokenizer_;
  History history_;
  TrackRecord record_{kVariance};
  const Proposal* proposal_ = nullptr;
  double least_chance_ = 0;

  std::vector<DraftToken> line_;  // the tokens followed, then their continuation
  std::size_t followed_ = 0;
  std::size_t given_ = 0;  // how many of the line `history_` has been given
  bool ended_ = false;     // history has nothing to add to the line
  bool left_ = false;      // `history_` has been given tokens that are not the line's
};

}  // namespace lockstep::drafting
