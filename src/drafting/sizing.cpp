#include "drafting/sizing.h"

#include <algorithm>
#include <cmath>

namespace lockstep::drafting {
namespace {

constexpr double kTypicalRowCost = 0.07;
constexpr double kShareBoundByArithmetic = 0.1;  // the share of setups that are compute-bound
constexpr double kLeastRowCost = 0.005;
/// The share of the measured growth that is kept at each step.
constexpr double kMemory = 0.999;

// Variances of logarithms.
constexpr double kLevelDrift = 0.02 * 0.02;
constexpr double kUnknownLevel = 100;
constexpr double kFirstNoise = 0.1 * 0.1;
constexpr double kLeastNoise = 0.02 * 0.02;

/// A batch's first steps after a prompt copy pages and touch new memory. They set the level, but
/// teach nothing of the growth: drafts lengthen as those steps speed up, so rows would seem to be
/// free. One sequence cannot spare these steps, since they may be its only short ones.
constexpr int kSettlingSteps = 4;

/// The noise follows Student's t. With few degrees of freedom, an interrupted step counts little.
constexpr double kDegreesOfFreedom = 3;

/// The time to read one row's experts from a disk, in steps that have them in memory.
constexpr double kTypicalReadingCost = 8;

// Rows are taken to choose their experts independently.
double typical_cost(int rows, const model::Capabilities& target) {
  const double arithmetic = 1 + kTypicalRowCost * (rows - 1);
  if (target.experts_on_disk == 0) return arithmetic;
  const double experts = (1 - std::pow(1 - target.experts_per_row, rows)) / target.experts_per_row;
  return arithmetic + kTypicalReadingCost * target.experts_on_disk * experts;
}

/// What a row costs outside the timed pass, and a margin for the errors of the estimates.
constexpr double kRowSurcharge = 1.1;

}  // namespace

CostModel::CostModel(const model::Capabilities& target) : noise_variance_(kFirstNoise) {
  // Machines differ mostly by one factor, the cost of a row, which moves all the growths together.
  // A few are bound by arithmetic from the first row on, and that moves the early growths most.
  Vector sensitivity{};
  Vector to_linear{};
  for (std::size_t i = 1; i < kSize; ++i) {
    const double before = typical_cost(kKnots[i - 1], target) / typical_cost(1, target);
    const double after = typical_cost(kKnots[i], target) / typical_cost(1, target);
    typical_[i] = std::log(after / before);
    sensitivity[i] = 1 / before - 1 / after;
    to_linear[i] = std::log(1.0 * kKnots[i] / kKnots[i - 1]) - typical_[i];
  }
  for (std::size_t i = 1; i < kSize; ++i) {
    for (std::size_t j = 1; j < kSize; ++j) {
      typical_covariance_[i][j] = sensitivity[i] * sensitivity[j] * (i == j ? 2 : 1.5) +
                                  kShareBoundByArithmetic * to_linear[i] * to_linear[j];
    }
  }
  state_ = typical_;
  covariance_ = typical_covariance_;
  tabulate();
}

void CostModel::observe(const StepShape& shape, double seconds) {
  // A prompt's rows skip the output head, and what follows it has another context length.
  if (shape.tokens != shape.outputs || shape.tokens > kKnots.back() || !(seconds > 0)) {
    sequences_ = 0;
    return;
  }
  drift();
  if (sequences_ == 0) unsettled_steps_ = shape.sequences > 1 ? kSettlingSteps : 0;
  if (sequences_ != shape.sequences || unsettled_steps_ > 0) covariance_[0][0] += kUnknownLevel;
  unsettled_steps_ = std::max(unsettled_steps_ - 1, 0);
  sequences_ = shape.sequences;
  correct(shape.tokens, std::log(seconds));
  timed_ = true;
  tabulate();
}

void CostModel::drift() {
  const auto kept = [](std::size_t i) { return i == 0 ? 1 : kMemory; };
  for (std::size_t i = 0; i < kSize; ++i) {
    state_[i] = std::lerp(typical_[i], state_[i], kept(i));
    for (std::size_t j = 0; j < kSize; ++j) {
      covariance_[i][j] =
          std::lerp(typical_covariance_[i][j], covariance_[i][j], kept(i) * kept(j));
    }
  }
  covariance_[0][0] += kLevelDrift;
}

void CostModel::correct(int rows, double log_seconds) {
  Vector parts = {1};  // how much of each term the step had
  for (std::size_t i = 1; i < kSize; ++i) {
    parts[i] = std::clamp(1.0 * (rows - kKnots[i - 1]) / (kKnots[i] - kKnots[i - 1]), 0.0, 1.0);
  }
  Vector gain{};
  double error = log_seconds;
  double variance = 0;
  for (std::size_t i = 0; i < kSize; ++i) {
    for (std::size_t j = 0; j < kSize; ++j) gain[i] += covariance_[i][j] * parts[j];
    error -= parts[i] * state_[i];
    variance += parts[i] * gain[i];
  }
  const double surprise = error * error / (variance + noise_variance_);
  const double noise = noise_variance_ * (kDegreesOfFreedom + surprise) / (kDegreesOfFreedom + 1);
  for (std::size_t i = 0; i < kSize; ++i) {
    state_[i] += gain[i] * error / (variance + noise);
    for (std::size_t j = 0; j < kSize; ++j)
      covariance_[i][j] -= gain[i] * gain[j] / (variance + noise);
  }
  constexpr double kNoiseRate = 0.05;
  constexpr double kMostSurprise = 9;
  noise_variance_ *= std::lerp(1.0, std::min(surprise, kMostSurprise), kNoiseRate);
  noise_variance_ = std::max(noise_variance_, kLeastNoise);
}

void CostModel::tabulate() {
  costs_[0] = 1;
  for (std::size_t i = 1; i < kSize; ++i) {
    const double before = costs_[i - 1];
    const double added = kKnots[i] - kKnots[i - 1];
    costs_[i] = before + std::clamp(before * std::expm1(state_[i]), added * kLeastRowCost, added);
  }
}

double CostModel::cost(int rows) const {
  std::size_t i = 1;
  while (i + 1 < kSize && kKnots[i] < rows) ++i;
  return std::lerp(costs_[i - 1], costs_[i],
                   1.0 * (rows - kKnots[i - 1]) / (kKnots[i] - kKnots[i - 1]));
}

double CostModel::seconds_per_step() const { return timed_ ? std::exp(state_[0]) : 0; }

StepBudget::StepBudget(const CostModel& costs, const StepShape& shape, int spare_rows)
    : costs_(costs),
      plain_rows_(std::max(1, std::min(shape.sequences, shape.outputs))),
      tokens_(std::max(1, shape.tokens)),
      spare_rows_(spare_rows) {}

double StepBudget::cost(int draft_rows) const {
  return costs_.cost(plain_rows_) +
         kRowSurcharge * (costs_.cost(tokens_ + draft_rows) - costs_.cost(tokens_));
}

double StepBudget::speed(std::span<const DraftToken> draft) const {
  double tokens = 1;
  double best = tokens / cost(0);
  for (int length = 1; length <= std::ssize(draft); ++length) {
    tokens += draft[length - 1].prefix_chance;
    best = std::max(best, tokens / cost_of_length(length));
  }
  return best;
}

double Sizer::size(std::span<Offer> offers, const StepBudget& budget, double spent) {
  bids_.clear();
  double tokens = budget.plain_rows();
  int rows = 0;
  for (Offer& offer : offers) {
    for (int depth = 0; depth < std::ssize(offer.tokens); ++depth) {
      const double gain = offer.weight * offer.tokens[depth].prefix_chance;
      if (depth >= offer.length) {
        bids_.push_back({gain / offer.rows_per_token, depth, &offer});
      } else {
        tokens += gain;
        rows += offer.rows_per_token;
      }
    }
  }
  // The chance never rises along a draft, so any prefix of this order takes a prefix of each draft.
  std::ranges::sort(bids_, [](const Bid& a, const Bid& b) {
    return a.worth != b.worth ? a.worth > b.worth : a.depth < b.depth;
  });

  // Costs rise in steps, so a row that does not pay can be followed by some that do.
  double best_cost = spent + budget.cost(rows);
  double best_speed = tokens / best_cost;
  std::size_t taken = 0;
  for (std::size_t i = 0; i < bids_.size(); ++i) {
    rows += bids_[i].offer->rows_per_token;
    if (rows > budget.spare_rows()) break;
    tokens += bids_[i].worth * bids_[i].offer->rows_per_token;
    if (const double cost = spent + budget.cost(rows); tokens / cost > best_speed) {
      best_cost = cost;
      best_speed = tokens / cost;
      taken = i + 1;
    }
  }
  for (const Bid& bid : std::span(bids_).first(taken)) ++bid.offer->length;
  return best_cost;
}

}  // namespace lockstep::drafting
