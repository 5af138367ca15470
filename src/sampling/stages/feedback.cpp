#include "sampling/stages/feedback.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementary.h"

namespace lockstep::sampling {
namespace {

// The exponent of the Zipf law that best fits the hundred best candidates; NaN for only one.
double zipf_exponent(Candidates& candidates) {
  const std::span<const Rank> best = candidates.ranked(100);
  const std::span<const float> logits = candidates.logits();
  double products = 0;
  double squares = 0;
  for (std::size_t i = 0; i + 1 < best.size(); ++i) {
    const double step = exact::log(static_cast<double>(i + 2) / static_cast<double>(i + 1));
    products += step * (double{logits[rank_slot(best[i])]} - logits[rank_slot(best[i + 1])]);
    squares += step * step;
  }
  return products / squares;
}

double adaptive_target(const ChainSettings& settings) {
  return std::clamp(settings.adaptive_target, 0.0F, 1.0F);
}

}  // namespace

void Mirostat::truncate(Candidates& candidates, const ChainSettings& settings,
                        std::size_t vocabulary_size) const {
  const double limit_nats = surprise_limit(settings) * exact::kLn2;
  if (settings.mirostat == 2) {
    const double least = std::min<double>(candidates.log_total() - limit_nats, candidates.max());
    return candidates.keep(candidates.at_least(least));
  }
  const double exponent = zipf_exponent(candidates);
  const double excess = exponent - 1;
  const auto size = static_cast<double>(vocabulary_size);
  const double count =
      exact::pow(excess * exact::exp(limit_nats) / (1 - exact::pow(size, -excess)), 1 / exponent);
  if (count < size) candidates.keep_best(static_cast<std::size_t>(std::max(1.0, count)));
}

void Mirostat::learn(double probability, const ChainSettings& settings) {
  const double surprise = -exact::log(probability) / exact::kLn2;
  mu_ = surprise_limit(settings) - settings.mirostat_eta * (surprise - settings.mirostat_tau);
}

void AdaptiveP::reshape(Candidates& candidates, const ChainSettings& settings,
                        std::vector<float>& probabilities) const {
  constexpr float kWidth = 0.3F;
  constexpr float kPeak = 5;
  constexpr float kSharpness = 10;
  const double target = adaptive_target(settings);
  const auto aim =
      static_cast<float>(weight_ == 0 ? target : std::clamp(2 * target - sum_ / weight_, 0.0, 1.0));
  const std::span<const float> weights = candidates.weights();
  const auto total = static_cast<float>(candidates.total());
  const std::span<float> logits = candidates.edit_logits();
  if (probabilities.size() < logits.size()) probabilities.resize(logits.size());
  for (std::size_t slot = 0; slot < logits.size(); ++slot) {
    if (logits[slot] == kRemoved) continue;
    probabilities[slot] = weights[slot] / total;
    const float distance = std::fabs(probabilities[slot] - aim) / kWidth;
    logits[slot] = kPeak - kSharpness * distance * distance / (1 + distance);
  }
}

void AdaptiveP::learn(double probability, const ChainSettings& settings) {
  const double decay = std::clamp(settings.adaptive_decay, 0.0F, 0.99F);
  if (weight_ == 0) {
    weight_ = 1 / (1 - decay);
    sum_ = adaptive_target(settings) * weight_;
  }
  sum_ = decay * sum_ + probability;
  weight_ = decay * weight_ + 1;
}

}  // namespace lockstep::sampling
