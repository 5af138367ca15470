#include "model/scorer.h"

#include <algorithm>

#include "formats/transform.h"
#include "kernels/elementary.h"

namespace lockstep::model {
namespace {

void turn_into_probabilities(std::span<float> logits) {
  // One logit stands against a logit of 0 for "no".
  const bool lone = logits.size() == 1;
  const double largest = std::max(std::ranges::max(logits), lone ? 0 : logits[0]);
  double sum = lone ? exact::exp(-largest) : 0;
  for (const float logit : logits) sum += exact::exp(logit - largest);
  for (float& logit : logits) logit = static_cast<float>(exact::exp(logit - largest) / sum);
}

}  // namespace

Scorer::Affine::Affine(const Linear& linear)
    : columns(formats::to_floats(
          formats::transpose(formats::retype(linear.weight, formats::TensorType::f32)))),
      bias(linear.bias ? formats::to_floats(linear.bias)
                       : std::vector<float>(linear.weight.rows())) {}

std::vector<float> Scorer::Affine::apply(const kernels::Kernels& kernels,
                                         std::span<const float> x) const {
  std::vector<float> sums = bias;
  for (std::size_t i = 0; i < x.size(); ++i) {
    kernels.add_scaled(&columns[i * sums.size()], x[i], sums.size(), sums.data());
  }
  return sums;
}

Scorer::Scorer(const ScoringHead& head, const kernels::Kernels& kernels)
    : kernels_(kernels), output_(head.output), probabilities_(head.probabilities) {
  if (head.dense.weight) dense_.emplace(head.dense);
}

std::vector<float> Scorer::score(std::span<const float> state) const {
  std::vector<float> hidden;
  if (dense_) {
    hidden = dense_->apply(kernels_, state);
    for (float& value : hidden) value = static_cast<float>(exact::tanh(value));
    state = hidden;
  }
  std::vector<float> scores = output_.apply(kernels_, state);
  if (probabilities_) turn_into_probabilities(scores);
  return scores;
}

}  // namespace lockstep::model
