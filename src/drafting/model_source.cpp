#include "drafting/model_source.h"

#include <algorithm>

namespace lockstep::drafting {
namespace {

// The cost of a pass is hoped for until a few have been timed. It changes little, and timing one
// again means reading all the tokens since, so the hope returns far more slowly than the hit
// rate's.
constexpr double kHopedPassCost = 0.1;
constexpr double kHopedPassSamples = 1;
constexpr double kPassCostKeptEachStep = 0.9995;
constexpr double kPassCostKeptEachDraft = 0.97;
/// A pass that seems dearer than this was interrupted.
constexpr double kDearestPass = 1.25;

/// Enough rows for their cost to be that of reading a prompt.
constexpr int kBulkRows = 64;

}  // namespace

int insisted_length(const Proposal& proposal) {
  const Params& params = *proposal.params;
  if (*params.draft == DraftMode::automatic) return 0;
  return std::min(*params.speculative_n_min, proposal.max_tokens);
}

double ModelSource::improve(std::span<const Proposal> proposals, std::span<Offer> offers,
                            const StepBudget& budget, const CostModel& costs) {
  applicants_.clear();
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    const DraftMode mode = proposals[i].params->draft;
    if (mode != mode_ && (mode != DraftMode::automatic || !automatic_)) continue;
    Account& account = account_of(proposals[i]);
    account.record.begin(proposals[i].tokens);
    account.pass_cost.fade(kPassCostKeptEachStep);
    if (proposals[i].max_tokens == 0 || std::ssize(applicants_) == guesser_.model().max_group()) {
      continue;
    }
    applicants_.push_back({&proposals[i], &offers[i], &account, budget.speed(offers[i].guesses)});
  }
  keep_those_that_gain(budget);
  std::erase_if(applicants_,
                [&](const Applicant& one) { return !backlog_is_paid_for(one, costs); });
  return applicants_.empty() ? 0 : draft(budget, costs);
}

/// A request that names this drafter gives it a fresh start.
ModelSource::Account& ModelSource::account_of(const Proposal& proposal) {
  if (const auto known = accounts_.find(proposal.id); known != accounts_.end())
    return known->second;
  const Account& last = last_.edit(proposal.salt);
  Account account = *proposal.params->draft == DraftMode::automatic ? last : Account();
  account.salt = proposal.salt;
  last_.trim(kMaxSalts, [](const Account&) { return 1; });
  return accounts_.emplace(proposal.id, std::move(account)).first->second;
}

/// Every choice in the step waits for the passes, so the fewer that gain, the more each must.
void ModelSource::keep_those_that_gain(const StepBudget& budget) {
  const auto loses = [](const Applicant& one) {
    return one.speed <= one.speed_to_beat && insisted_length(*one.proposal) == 0;
  };
  do {
    for (Applicant& one : applicants_) {
      one.pass = one.account->pass_cost.over(kHopedPassCost, kHopedPassSamples) * budget.cost(0) *
                 budget.plain_rows() / static_cast<double>(applicants_.size());
      one.speed = budget.speed(one.account->record.hit_rate(), one.pass, one.proposal->max_tokens);
    }
  } while (std::erase_if(applicants_, loses) > 0);
}

/// Nobody knows how long the answer will be. Reading a prompt once the gains forgone equal its cost
/// loses at most as much again as knowing would.
bool ModelSource::backlog_is_paid_for(const Applicant& applicant, const CostModel& costs) {
  if (*applicant.proposal->params->draft != DraftMode::automatic) return true;
  Account& account = *applicant.account;
  const double price = guesser_.model().backlog(*applicant.proposal) *
                       account.pass_cost.over(kHopedPassCost, kHopedPassSamples) *
                       costs.cost(kBulkRows) / kBulkRows;
  account.forgone += 1 - applicant.speed_to_beat / applicant.speed;
  if (account.forgone < price) return false;
  account.forgone = 0;
  return true;
}

double ModelSource::draft(const StepBudget& budget, const CostModel& costs) {
  orders_.clear();
  const double row = budget.cost_of_length(2) - budget.cost_of_length(1);
  for (const Applicant& one : applicants_) {
    // Until a pass has been timed, one is all that is risked.
    const bool untimed = one.account->pass_cost.empty();
    orders_.push_back({.proposal = one.proposal,
                       .record = &one.account->record,
                       .least_length = insisted_length(*one.proposal),
                       .least_reach = untimed ? 1 : one.speed * (one.pass + row)});
  }
  const ModelGuesser::Effort effort = guesser_.guess(orders_);
  const double unit = costs.seconds_per_step();
  const double spent = unit > 0 ? effort.seconds / unit : 0;
  for (const Applicant& one : applicants_) {
    if (unit > 0) {
      one.account->pass_cost.fade(kPassCostKeptEachDraft);
      one.account->pass_cost.add(std::min(kDearestPass, spent / effort.passes / budget.cost(0)));
    }
    const std::span<const Guess> guesses = one.account->record.draft();
    if (budget.speed(guesses) >= one.speed_to_beat) one.offer->guesses = guesses;
  }
  return spent;
}

void ModelSource::forget(ChoiceId id) {
  guesser_.model().forget(id);
  auto account = accounts_.extract(id);
  Account* last = account ? last_.find(account.mapped().salt) : nullptr;
  if (last == nullptr) return;
  *last = std::move(account.mapped());
  last->record.begin({});
  last->forgone = 0;
}

}  // namespace lockstep::drafting
