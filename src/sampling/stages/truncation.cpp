#include "sampling/stages/truncation.h"

#include <algorithm>
#include <bit>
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
  constexpr int kMaxHalvings = 32;  // Bisection cannot separate equal values.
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

// The absolute second differences of some slots' weights, in descending order of weight.
class Curvature {
 public:
  // There are at least three slots.
  Curvature(std::span<const std::int32_t> slots, std::span<const float> weights,
            std::vector<std::uint32_t>& scratch) {
    if (scratch.size() < 2 * weights.size()) scratch.resize(2 * weights.size());
    keys_ = std::span(scratch).first(slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      keys_[i] = ~std::bit_cast<std::uint32_t>(weights[slots[i]]);
    }
    sort_keys(keys_, std::span(scratch).subspan(slots.size()));
  }

  std::size_t size() const { return keys_.size() - 2; }
  double operator[](std::size_t i) const {
    return std::fabs(weight(i) - 2 * weight(i + 1) + weight(i + 2));
  }

  // The most that lighter weights could add to sum().
  double most_to_come() const { return 2 * weight(size()); }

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
  double weight(std::size_t i) const { return std::bit_cast<float>(~keys_[i]); }

  std::span<std::uint32_t> keys_;
};

/// Every pair of candidates is compared. Editors ask for a top_k of 40.
constexpr std::size_t kMaxInfillCandidates = 256;
/// The end tokens win if this many times their probability, for each candidate, beats the texts'.
constexpr double kEndAdvantage = 3;
constexpr double kLikelyText = 0.2;

struct InfillCandidate {
  std::int32_t slot;
  double probability;
  bool ends;
  std::string_view text;  // empty for a control token
};

using InfillCandidates = std::vector<InfillCandidate>;

/// The best first.
InfillCandidates list_for_infill(Candidates& candidates, const tokenizer::Tokenizer& tokenizer) {
  const std::span<const float> weights = candidates.weights();
  InfillCandidates list;
  for (const Rank rank : candidates.ranked(kMaxInfillCandidates)) {
    const std::size_t slot = rank_slot(rank);
    const Token token = candidates.token(slot);
    const bool ends = tokenizer.is_end(token);
    const bool is_text = !ends && tokenizer.kind(token) != tokenizer::TokenKind::control;
    list.push_back({static_cast<std::int32_t>(slot), weights[slot] / candidates.total(), ends,
                    is_text ? tokenizer.piece(token) : ""});
  }
  return list;
}

double infill_mass(const InfillCandidates& list, bool ends) {
  double mass = 0;
  for (const InfillCandidate& each : list) mass += each.ends == ends ? each.probability : 0;
  return mass;
}

/// "re" and "return" agree on what comes next, so the likelier one takes both probabilities.
void pool_prefixes(InfillCandidates& list) {
  for (InfillCandidate& start : list) {
    for (InfillCandidate& whole : list) {
      if (start.text.empty()) break;
      if (&whole == &start || !whole.text.starts_with(start.text)) continue;
      const bool whole_wins = whole.probability > start.probability;
      InfillCandidate& loser = whole_wins ? start : whole;
      (whole_wins ? whole : start).probability += loser.probability;
      loser.probability = 0;
      loser.text = {};
    }
  }
}

/// Returns how many texts are left.
std::size_t drop_texts_below(InfillCandidates& list, double probability) {
  std::erase_if(list,
                [&](const auto& each) { return !each.ends && each.probability < probability; });
  return std::ranges::count(list, false, &InfillCandidate::ends);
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

double entropy_of(Candidates& candidates) {
  const double mean_offset = expected_offset(candidates);
  return exact::log(candidates.total()) - mean_offset;
}

void apply_dynamic_temperature(Candidates& candidates, float temperature, float range,
                               float exponent) {
  const std::size_t count = candidates.count();
  if (count < 2) return;
  const double entropy = entropy_of(candidates);
  const double share = std::clamp(entropy / exact::log(static_cast<double>(count)), 0.0, 1.0);
  const double low = std::max(0.0, static_cast<double>(temperature) - range);
  const double high = static_cast<double>(temperature) + range;
  apply_temperature(candidates, saturate(low + (high - low) * exact::pow(share, exponent)));
}

// The cut depends on the sum over all candidates, but the light ones add little to it. So this
// sorts the weights above a floor, and lowers the floor only while the rest could move the cut.
void keep_tail_free(Candidates& candidates, float z, std::size_t min_keep,
                    std::vector<std::uint32_t>& scratch) {
  const std::size_t count = candidates.count();
  if (count < 3) return;
  const std::span<const float> weights = candidates.weights();
  const double flat = 1e-6 * candidates.total();
  for (double floor = (1 - z) / 64;;) {
    std::span<const std::int32_t> slots = candidates.at_least(candidates.max() + exact::log(floor));
    const bool whole = slots.size() > count / 2 || floor < std::numeric_limits<float>::min();
    if (whole) slots = candidates.at_least(kLowestLogit);
    floor /= 8;
    if (slots.size() < 3) continue;
    const Curvature curvature(slots, weights, scratch);
    const double least = curvature.sum();
    if (whole && least <= flat) {
      const double equal_shares = double{z} * static_cast<double>(count - 2);
      const std::size_t cut = std::max(min_keep, static_cast<std::size_t>(equal_shares));
      if (cut < count - 2) candidates.keep_best(cut);
      return;
    }
    const std::size_t cut = curvature.passes(z * least, min_keep);
    if (cut == curvature.size()) {
      if (whole) return;
      continue;
    }
    const double most = least + curvature.most_to_come();
    if (whole || (least > flat && cut == curvature.passes(z * most, min_keep))) {
      return candidates.keep_best(cut);
    }
    floor = std::min(floor, curvature[cut] / 8);
  }
}

std::optional<Token> allowed_infill_end(const Candidates& candidates,
                                        const tokenizer::Tokenizer& tokenizer) {
  const tokenizer::SpecialTokens& special = tokenizer.special();
  const std::optional<Token> end = special.eot ? special.eot : special.eos;
  return end && candidates.slot_of(*end) ? end : std::nullopt;
}

void keep_for_infill(Candidates& candidates, const tokenizer::Tokenizer& tokenizer,
                     std::optional<Token> end) {
  InfillCandidates list = list_for_infill(candidates, tokenizer);
  const auto count = static_cast<double>(list.size());
  if (kEndAdvantage * count * infill_mass(list, true) > infill_mass(list, false)) {
    std::erase_if(list, [](const InfillCandidate& each) { return !each.ends; });
  } else {
    pool_prefixes(list);
    const InfillCandidate best = *std::ranges::max_element(list, {}, &InfillCandidate::probability);
    const std::size_t texts = drop_texts_below(list, kLikelyText);
    if (texts == 0 && end) return candidates.replace_with(*end);
    const double mass = infill_mass(list, true) + infill_mass(list, false);
    if (drop_texts_below(list, mass / static_cast<double>(texts + 1)) == 0) list = {best};
  }
  std::vector<std::int32_t> slots;
  slots.reserve(list.size());
  for (const InfillCandidate& each : list) slots.push_back(each.slot);
  std::ranges::sort(slots);
  candidates.keep(slots);
}

}  // namespace lockstep::sampling
