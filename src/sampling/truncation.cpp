#include "sampling/truncation.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementary.h"
#include "kernels/logits.h"

namespace lockstep::sampling {
namespace {

// The mean of logit - max() under the softmax.
double expected_offset(Candidates& candidates) {
  const std::span<const float> weights = candidates.weights();
  return kernels::weighted_offset_sum(candidates.logits(), candidates.max(), weights.data()) /
         candidates.total();
}

// The candidates below this logit have less probability, all together, than lies outside `mass`.
double negligible_logit(Candidates& candidates, double mass) {
  const double share = (1 - mass) / static_cast<double>(2 * candidates.logits().size());
  return candidates.log_total() + exact::log(share);
}

// Orders the candidates by descending score and keeps the shortest prefix that has `weight` and
// `min_keep` members. A prefix with that weight holds no logit below `floor`, and no candidate
// below the floor comes before one above it.
template <class Score>
void keep_prefix(Candidates& candidates, double floor, double weight, std::size_t min_keep,
                 std::vector<Rank>& ranks, Score score) {
  const std::span<const float> logits = candidates.logits();
  const std::span<const float> weights = candidates.weights();
  std::span<std::int32_t> slots = candidates.at_least(floor);
  const auto rank_of = [&](std::int32_t slot) { return make_rank(score(logits[slot]), slot); };
  const auto fill_ranks = [&] {
    if (ranks.size() < logits.size()) ranks.resize(logits.size());
    std::transform(slots.begin(), slots.end(), ranks.begin(), rank_of);
    return std::span(ranks).first(slots.size());
  };
  Rank last = rank_reaching(fill_ranks(), weights, weight);
  if (min_keep > 1) {
    if (slots.size() < min_keep) slots = candidates.at_least(kLowestLogit);
    const std::span<Rank> all = fill_ranks();
    const auto nth = all.begin() + std::min(min_keep, all.size()) - 1;
    std::nth_element(all.begin(), nth, all.end());
    last = std::max(last, *nth);
  }
  std::size_t kept = 0;
  for (const std::int32_t slot : slots) {
    slots[kept] = slot;
    kept += rank_of(slot) <= last ? 1 : 0;
  }
  candidates.keep(slots.first(kept));
}

// The absolute second differences of the sorted probabilities, as far as `best` reaches.
class Curvature {
 public:
  Curvature(std::span<const Rank> best, std::span<const float> weights)
      : best_(best), weights_(weights) {}

  std::size_t size() const { return best_.size() - 2; }
  double weight(std::size_t i) const { return weights_[rank_slot(best_[i])]; }
  double operator[](std::size_t i) const {
    return std::fabs(weight(i) - 2 * weight(i + 1) + weight(i + 2));
  }

  double sum() const {
    double sum = 0;
    for (std::size_t i = 0; i < size(); ++i) sum += (*this)[i];
    return sum;
  }

  // The first index from `from` at which the running sum exceeds `limit`, or size().
  std::size_t passes(double limit, std::size_t from) const {
    double sum = 0;
    for (std::size_t i = 0; i < size(); ++i) {
      sum += (*this)[i];
      if (sum > limit && i >= from) return i;
    }
    return size();
  }

 private:
  std::span<const Rank> best_;
  std::span<const float> weights_;
};

}  // namespace

void keep_top_n_sigma(Candidates& candidates, float sigmas) {
  const float highest = candidates.max();
  const kernels::Moments moments = kernels::moments(candidates.logits(), highest);
  const double mean = moments.sum / moments.count;
  const double deviation = std::sqrt(std::max(0.0, moments.squares / moments.count - mean * mean));
  candidates.keep(candidates.at_least(highest - sigmas * deviation));
}

void keep_tail_free(Candidates& candidates, float z, std::size_t min_keep) {
  const std::span<const float> weights = candidates.weights();
  const double flat = 1e-6 * candidates.total();
  // The cut depends on the sum over all candidates, but those past the first `reach` add at most
  // twice the last weight seen. Look further only while that could move the cut.
  for (std::size_t reach = 128;; reach *= 4) {
    const std::span<const Rank> best = candidates.ranked(reach);
    if (best.size() < 3) return;
    const Curvature curvature(best, weights);
    const bool whole = best.size() < reach;
    const double least = curvature.sum();
    const double most = whole ? least : least + 2 * curvature.weight(curvature.size());
    if (most <= flat) {
      const std::size_t count = candidates.count() - 2;
      const auto cut = std::max(min_keep, static_cast<std::size_t>(static_cast<double>(z) * count));
      if (cut < count) candidates.keep_best(cut);
      return;
    }
    const std::size_t cut = curvature.passes(z * most, min_keep);
    if (cut < curvature.size() && least > flat && cut == curvature.passes(z * least, min_keep)) {
      return candidates.keep_best(cut);
    }
    if (whole) return;
  }
}

void keep_typical(Candidates& candidates, float mass, std::size_t min_keep,
                  std::vector<Rank>& scratch) {
  // -ln p equals the entropy at the mean logit.
  const float highest = candidates.max();
  const auto centre = static_cast<float>(expected_offset(candidates));
  const double floor =
      std::min<double>(negligible_logit(candidates, mass), highest + 2.0 * centre - 1);
  const double more_than = std::nextafter(mass * candidates.total(), INFINITY);
  keep_prefix(candidates, floor, more_than, min_keep, scratch,
              [=](float logit) { return -std::fabs(logit - highest - centre); });
}

void keep_top_p(Candidates& candidates, float mass, std::size_t min_keep,
                std::vector<Rank>& scratch) {
  candidates.weights();  // One pass then gives the total too.
  keep_prefix(candidates, negligible_logit(candidates, mass), mass * candidates.total(), min_keep,
              scratch, [](float logit) { return logit; });
}

void keep_min_p(Candidates& candidates, float ratio, std::size_t min_keep) {
  const auto slots = candidates.at_least(candidates.max() + exact::log(ratio));
  if (slots.size() < min_keep) return candidates.keep_best(min_keep);
  candidates.keep(slots);
}

void exclude_top_choices(Candidates& candidates, float threshold, std::size_t min_keep) {
  const std::size_t count = candidates.count();
  const auto top = candidates.at_least(candidates.log_total() + exact::log(threshold));
  if (top.size() < 2 || count - (top.size() - 1) < min_keep) return;
  const std::span<float> logits = candidates.edit_logits();
  Rank least_likely = 0;
  for (const std::int32_t slot : top)
    least_likely = std::max(least_likely, make_rank(logits[slot], slot));
  for (const std::size_t slot : top) {
    if (slot != rank_slot(least_likely)) logits[slot] = kRemoved;
  }
}

void apply_temperature(Candidates& candidates, float temperature) {
  if (temperature == 1) return;
  if (temperature <= 0 || !std::isfinite(candidates.max() / temperature)) {
    return candidates.keep_best(1);
  }
  kernels::divide(candidates.edit_logits(), temperature);
}

void apply_dynamic_temperature(Candidates& candidates, float temperature, float range,
                               float exponent) {
  const std::size_t count = candidates.count();
  if (count < 2) return;
  const double mean_offset = expected_offset(candidates);
  const double entropy = exact::log(candidates.total()) - mean_offset;
  const double share = std::clamp(entropy / exact::log(static_cast<double>(count)), 0.0, 1.0);
  const double low = std::max(0.0, static_cast<double>(temperature) - range);
  const double high = static_cast<double>(temperature) + range;
  apply_temperature(candidates, saturate(low + (high - low) * exact::pow(share, exponent)));
}

}  // namespace lockstep::sampling
