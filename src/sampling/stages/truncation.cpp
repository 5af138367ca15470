#include "sampling/stages/truncation.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementary.h"
#include "kernels/logits.h"

namespace lockstep::sampling {
namespace {

// The mean of logit - max() under the softmax.
double expected_offset(Candidates& candidates) {
  const std::span<const float> weights = candidates.weights();
  return kernels::weighted_offset_sum(candidates.logits(), candidates.max(), weights.data(),
                                      candidates.isa()) /
         candidates.total();
}

// The candidates below this logit have less probability, all together, than lies outside `mass`.
double negligible_logit(Candidates& candidates, double mass) {
  const double share = (1 - mass) / static_cast<double>(2 * candidates.logits().size());
  return candidates.log_total() + exact::log(share);
}

// The slots of the shortest prefix of `order`, from its highest value down, that has `weight`, or
// of all from `low` up if none has.
std::span<std::int32_t> prefix_with_weight(Candidates& order, float low,
                                           std::span<const float> weights, double weight) {
  // Bisection leaves only the values around the cut to be sorted.
  constexpr std::size_t kFewValues = 1024;
  constexpr int kMaxHalvings = 32;  // Equal values never part.
  const auto tally = [&](float threshold) {
    return kernels::tally_at_least(order.logits(), threshold, weights.data(), order.isa());
  };
  float high = std::nextafter(order.max(), INFINITY);
  std::size_t from_low = tally(low).count;
  kernels::Tally from_high;
  for (int i = 0; i < kMaxHalvings && from_low - from_high.count > kFewValues; ++i) {
    const float middle = std::min(low / 2 + high / 2, order.max());
    if (const kernels::Tally found = tally(middle); found.weight >= weight) {
      low = middle;
      from_low = found.count;
    } else {
      high = middle;
      from_high = found;
    }
  }
  const std::span<const Rank> near = order.ranked_within(low, high);
  double sum = from_high.weight;
  for (std::size_t i = 0; i + 1 < near.size(); ++i) {
    if ((sum += weights[rank_slot(near[i])]) < weight) continue;
    const Rank last = near[i];
    const float cut = order.logits()[rank_slot(last)];
    const bool tied = order.logits()[rank_slot(near[i + 1])] == cut;
    return tied ? order.ranking_up_to(last, order.at_least(cut)) : order.at_least(cut);
  }
  return order.at_least(low);
}

// `order` has a value for each slot of `candidates`, and may be the same object.
void keep_prefix(Candidates& candidates, Candidates& order, double low, double weight,
                 std::size_t min_keep) {
  const auto slots = prefix_with_weight(order, saturate(low), candidates.weights(), weight);
  candidates.keep(slots.size() >= min_keep ? slots : order.best(min_keep));
}

}  // namespace

void keep_top_n_sigma(Candidates& candidates, float sigmas) {
  const float highest = candidates.max();
  const kernels::Moments moments = kernels::moments(candidates.logits(), highest, candidates.isa());
  const double mean = moments.sum / moments.count;
  const double deviation = std::sqrt(std::max(0.0, moments.squares / moments.count - mean * mean));
  candidates.keep(candidates.at_least(highest - sigmas * deviation));
}

void keep_typical(Candidates& candidates, float mass, std::size_t min_keep, Candidates& scratch) {
  // -ln p equals the entropy at the mean logit.
  const float highest = candidates.max();
  const auto centre = static_cast<float>(expected_offset(candidates));
  scratch.reset(candidates.logits());
  kernels::closeness(scratch.edit_logits(), highest, centre, scratch.isa());
  // Everything further from the mean than this is negligible.
  const double reach =
      std::max(highest + centre - negligible_logit(candidates, mass), 1.0 - centre);
  const double more_than = std::nextafter(mass * candidates.total(), INFINITY);
  keep_prefix(candidates, scratch, -reach, more_than, min_keep);
}

void keep_top_p(Candidates& candidates, float mass, std::size_t min_keep) {
  candidates.weights();  // One pass then gives the total too.
  keep_prefix(candidates, candidates, negligible_logit(candidates, mass), mass * candidates.total(),
              min_keep);
}

void keep_min_p(Candidates& candidates, float ratio, std::size_t min_keep) {
  const auto slots = candidates.at_least(candidates.max() + exact::log(ratio));
  if (slots.size() < min_keep) return candidates.keep_best(min_keep);
  candidates.keep(slots);
}

void exclude_top_choices(Candidates& candidates, float threshold, std::size_t min_keep) {
  const std::size_t count = min_keep > 1 ? candidates.count() : SIZE_MAX;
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
  kernels::divide(candidates.edit_logits(), temperature, candidates.isa());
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
