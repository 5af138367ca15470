#pragma once

#include <map>
#include <span>
#include <vector>

#include "drafting/model_guesser.h"
#include "drafting/per_salt.h"
#include "drafting/sizing.h"

namespace lockstep::drafting {

/// The length that a request insists on by naming a drafter and setting `speculative_n_min`.
int insisted_length(const Proposal& proposal);

/// Drafts from a cheap model for the choices for which it promises more speed than they have. Its
/// guesses cost time whether or not they are used, so it decides from their record.
class ModelSource {
 public:
  /// With `automatic`, it also serves choices that name no drafter.
  ModelSource(DraftMode mode, bool automatic, ModelGuesser guesser)
      : mode_(mode), automatic_(automatic), guesser_(std::move(guesser)) {}

  DraftMode mode() const { return mode_; }

  /// Replaces the offers, one for each proposal, that it can better. Returns what that cost.
  double improve(std::span<const Proposal> proposals, std::span<Offer> offers,
                 const StepBudget& budget, const CostModel& costs);
  /// Allocates nothing.
  void forget(ChoiceId id);

 private:
  /// A model is sure of its own pick, which says little about the target's.
  static constexpr double kDoubt = 1.5;

  /// The most salts whose last account is remembered.
  static constexpr std::size_t kMaxSalts = 256;

  struct Account {
    model::Salt salt = model::kNoSalt;
    TrackRecord record{kDoubt};
    FadingMean pass_cost;  // as a share of a step without drafts
    double forgone = 0;    // what drafting would have saved, had the backlog been read
  };

  struct Applicant {
    const Proposal* proposal;
    Offer* offer;
    Account* account;
    double speed_to_beat;
    double pass = 0;   // its cost
    double speed = 0;  // expected
  };

  Account& account_of(const Proposal& proposal);
  void keep_those_that_gain(const StepBudget& budget);
  bool backlog_is_paid_for(const Applicant& applicant, const CostModel& costs);
  double draft(const StepBudget& budget, const CostModel& costs);

  DraftMode mode_;
  bool automatic_;
  ModelGuesser guesser_;
  std::map<ChoiceId, Account> accounts_;
  PerSalt<Account> last_;  // of the last choice to end
  std::vector<Applicant> applicants_;
  std::vector<ModelGuesser::Order> orders_;
};

}  // namespace lockstep::drafting
