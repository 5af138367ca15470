// Executes a model::ScoringHead, in floats. Each output sums its inputs in order, from its bias.

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "formats/transform.h"
#include "kernels/elementary.h"
#include "kernels/kernels.h"
#include "runners/cpu/native_runner.h"

namespace lockstep::cpu {
namespace {

void apply_softmax(std::span<float> logits) {
  // One logit stands against a logit of 0 for "no".
  const bool lone = logits.size() == 1;
  const double largest = std::max(std::ranges::max(logits), lone ? 0 : logits[0]);
  double sum = lone ? exact::exp(-largest) : 0;
  for (const float logit : logits) sum += exact::exp(logit - largest);
  for (float& logit : logits) logit = static_cast<float>(exact::exp(logit - largest) / sum);
}

class Affine {
 public:
  explicit Affine(const model::Linear& linear)
      : columns_(formats::to_floats(
            formats::transpose(formats::retype(linear.weight, formats::TensorType::f32)))),
        bias_(linear.bias ? formats::to_floats(linear.bias)
                          : std::vector<float>(linear.weight.rows())) {}

  std::vector<float> apply(const kernels::Kernels& kernels, std::span<const float> x) const {
    std::vector<float> sums = bias_;
    for (std::size_t i = 0; i < x.size(); ++i) {
      kernels.add_scaled(&columns_[i * sums.size()], x[i], sums.size(), sums.data());
    }
    return sums;
  }

 private:
  std::vector<float> columns_;  // [inputs, outputs]
  std::vector<float> bias_;     // [outputs]
};

}  // namespace

model::Scorer make_scorer(const model::ScoringHead& head, std::string_view isa) {
  std::optional<Affine> dense;
  if (head.dense.linear.weight) dense.emplace(head.dense.linear);
  return [dense = std::move(dense), output = Affine(head.output),
          kernels = &kernels::find_kernels(isa),
          probabilities = head.probabilities](std::span<const float> state) {
    std::vector<float> hidden;
    if (dense) {
      hidden = dense->apply(*kernels, state);
      for (float& value : hidden) value = static_cast<float>(exact::tanh(value));
      state = hidden;
    }
    std::vector<float> scores = output.apply(*kernels, state);
    if (probabilities) apply_softmax(scores);
    return scores;
  };
}

}  // namespace lockstep::cpu
