#include "drafting/sizing.h"

#include <algorithm>

namespace lockstep::drafting {
namespace {

/// What a row costs outside the timed pass, and a margin for the errors of the estimates.
constexpr double kRowSurcharge = 1.1;

}  // namespace

StepBudget::StepBudget(const CostModel& costs, const StepShape& shape, int spare_rows)
    : costs_(costs),
      plain_rows_(std::max(1, std::min(shape.sequences, shape.outputs))),
      tokens_(std::max(1, shape.tokens)),
      spare_rows_(spare_rows) {}

double StepBudget::cost(int draft_rows) const {
  return costs_.cost(plain_rows_) +
         kRowSurcharge * (costs_.cost(tokens_ + draft_rows) - costs_.cost(tokens_));
}

double StepBudget::speed(std::span<const Guess> draft) const {
  double tokens = 1;
  double best = tokens / cost(0);
  for (int length = 1; length <= std::ssize(draft); ++length) {
    tokens += draft[length - 1].reach;
    best = std::max(best, tokens / cost_of_length(length));
  }
  return best;
}

double StepBudget::speed(double hit_rate, double pass, int max_length) const {
  double tokens = 1;
  double reach = 1;
  double best = 0;
  for (int length = 1; length <= max_length; ++length) {
    reach *= hit_rate;
    tokens += reach;
    const double speed = tokens / (cost_of_length(length) + length * pass);
    if (speed < best) break;
    best = speed;
  }
  return best;
}

void Sizer::size(std::span<Offer> offers, const StepBudget& budget, double spent) {
  bids_.clear();
  double tokens = budget.plain_rows();
  int rows = 0;
  for (Offer& offer : offers) {
    for (int depth = 0; depth < std::ssize(offer.guesses); ++depth) {
      const float reach = offer.guesses[depth].reach;
      if (depth >= offer.length) {
        bids_.push_back({reach / offer.rows_per_token, depth, &offer});
      } else {
        tokens += reach;
        rows += offer.rows_per_token;
      }
    }
  }
  // Reach never rises along a draft, so any leading part of this order takes leading parts of them.
  std::ranges::sort(bids_, [](const Bid& a, const Bid& b) {
    return a.worth != b.worth ? a.worth > b.worth : a.depth < b.depth;
  });

  // Costs rise in steps, so a row that does not pay can be followed by some that do.
  double best_speed = tokens / (spent + budget.cost(rows));
  std::size_t taken = 0;
  for (std::size_t i = 0; i < bids_.size(); ++i) {
    rows += bids_[i].offer->rows_per_token;
    if (rows > budget.spare_rows()) break;
    tokens += bids_[i].offer->guesses[bids_[i].depth].reach;
    if (const double speed = tokens / (spent + budget.cost(rows)); speed > best_speed) {
      best_speed = speed;
      taken = i + 1;
    }
  }
  for (const Bid& bid : std::span(bids_).first(taken)) ++bid.offer->length;
}

}  // namespace lockstep::drafting
