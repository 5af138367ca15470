#include "drafting/pacing.h"

#include <algorithm>
#include <cmath>

namespace lockstep::drafting {
namespace {

/// Choices that are all this far ahead count alike, and rows then go to the likeliest drafts.
constexpr double kMostLead = 16;
/// A choice that is this many tokens behind another counts e times as much.
constexpr double kLeadScale = 3;
/// The part of a step's fixed cost that counts for all choices alike, so that a very predictable
/// text still gets drafts beside one that gets none.
constexpr double kEvenShare = 0.2;

}  // namespace

// A drafted token always saves its own row in a later step. It saves the step's fixed cost only if
// the other choices need no such step either, so that part goes mostly to those that are behind.
void Pacer::weigh(std::span<const Proposal> proposals, std::span<Offer> offers,
                  const StepBudget& budget) {
  double total = 0;
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    const auto [entry, is_new] = paces_.try_emplace(proposals[i].id);
    Pace& pace = entry->second;
    const double made =
        static_cast<double>(proposals[i].generated) - static_cast<double>(pace.generated);
    if (!is_new) pace.lead = std::clamp(pace.lead + made - stretch_, -kMostLead, kMostLead);
    pace.generated = proposals[i].generated;
    offers[i].weight = std::exp(-pace.lead / kLeadScale);
    total += offers[i].weight;
  }
  const double own_row = std::min(1.0, budget.cost_of_length(1) / budget.cost(0) - 1);
  for (Offer& offer : offers) {
    const double share = offer.weight * static_cast<double>(offers.size()) / total;
    offer.weight = std::lerp(std::lerp(share, 1.0, kEvenShare), 1.0, own_row);
  }
}

}  // namespace lockstep::drafting
