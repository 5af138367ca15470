#include "drafting/forecast.h"

#include <algorithm>

namespace lockstep::drafting {
namespace {

/// It is optimistic, so that a model is tried, and so timed.
constexpr double kPriorPassCost = 0.05;

double row_price(const StepBudget& budget, int depth) {
  return budget.cost_of_length(depth + 1) - budget.cost_of_length(depth);
}

}  // namespace

void RecentCost::add(double cost) {
  ring_[count_++ % ring_.size()] = cost;
  auto sorted = ring_;
  const std::span<double> timings = std::span(sorted).first(std::min(count_, ring_.size()));
  std::ranges::sort(timings);
  typical_ = timings[(timings.size() - 1) / 2];
}

double RecentCost::or_at_most(double prior) const {
  return known() ? typical_ : std::min(prior, or_else(prior));
}

double PassCosts::first() const { return first_.or_at_most(kPriorPassCost); }

// The bound keeps a few slow timings from ending the later passes, and so their timing, for good.
double PassCosts::later() const { return std::min(first(), later_.or_at_most(first())); }

double surplus(std::span<const DraftToken> tokens, int depth, double chance,
               const StepBudget& budget, double speed) {
  double sum = 0;
  double best = 0;
  for (const DraftToken& drafted : tokens) {
    chance *= drafted.chance;
    sum += chance - speed * row_price(budget, depth++);
    best = std::max(best, sum);
  }
  return best;
}

Forecast forecast(const JointRecord& record, std::span<const DraftToken> hints, int max_length,
                  const PassPrices& prices, const StepBudget& budget, double speed) {
  // The chances that the draft is right so far, with history's tokens and with others.
  double hinted = prefix_chance(record.draft());
  double unhinted = 0;
  double sum = 0;
  Forecast best;
  const int start = static_cast<int>(record.draft().size());
  for (int depth = start; depth < max_length; ++depth) {
    const HitRates rates = record.rates(depth);
    const double hint = hints.empty() ? 0 : hints.front().chance;
    const double rate = hints.empty() ? rates.hit : rates.rescue;
    const double spread =
        std::min({rates.spread, rate, 1 - rate}) * (unhinted + hinted * (1 - hint));
    unhinted = unhinted * rates.hit + hinted * (1 - hint) * rate;
    hinted *= hint;
    hints = hints.subspan(hints.empty() ? 0 : 1);

    // The pass shows whether its token is a likely one, and only then is a row spent on it.
    const double net = hinted + unhinted - speed * row_price(budget, depth);
    sum += (std::max(0.0, net + spread) + std::max(0.0, net - spread)) / 2 -
           speed * (depth == 0 ? prices.first : prices.later);
    const double total = sum + surplus(hints, depth + 1, hinted, budget, speed);
    if (depth == start || total > best.surplus) best = {depth + 1 - start, total};
    if (net + spread <= 0) break;
  }
  return best;
}

}  // namespace lockstep::drafting
