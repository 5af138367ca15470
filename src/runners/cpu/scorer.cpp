// Executes what follows the pooling: Dense modules, or a model::ScoringHead. All is in floats, and
// each output sums its inputs in order, from its bias.

#include <algorithm>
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
                          : std::vector<float>(linear.weight.rows())) {
    for (float& weight : columns_) weight *= linear.scale;
  }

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

class DenseLayer {
 public:
  explicit DenseLayer(const model::Dense& dense)
      : affine_(dense.linear),
        activation_(dense.activation),
        centre_(dense.norm.kind == model::NormKind::layer),
        epsilon_(dense.norm.epsilon),
        norm_weight_(padded_floats(dense.norm.weight)),
        norm_bias_(padded_floats(dense.norm.bias)) {}

  std::vector<float> apply(const kernels::Kernels& kernels, std::span<const float> x) const {
    using Activation = model::Dense::Activation;
    std::vector<float> values = affine_.apply(kernels, x);
    if (activation_ == Activation::tanh) {
      for (float& value : values) value = static_cast<float>(exact::tanh(value));
    } else if (activation_ != Activation::none) {
      const auto function =
          activation_ == Activation::gelu ? kernels::Function::gelu : kernels::Function::silu;
      kernels.activate(function, values.data(), nullptr, values.size(), values.data());
    }
    if (!norm_weight_.empty()) {
      kernels.normalise(values.data(), values.size(), centre_, epsilon_, norm_weight_.data(),
                        norm_bias_.empty() ? nullptr : norm_bias_.data(), values.data());
    }
    return values;
  }

 private:
  // The kernels may read a norm's weights in whole panels.
  static std::vector<float> padded_floats(const formats::Tensor& tensor) {
    std::vector<float> values = tensor ? formats::to_floats(tensor) : std::vector<float>();
    values.resize(kernels::round_up(values.size(), kernels::kPanelRows));
    return values;
  }

  Affine affine_;
  model::Dense::Activation activation_;
  bool centre_;
  float epsilon_;
  std::vector<float> norm_weight_;
  std::vector<float> norm_bias_;
};

}  // namespace

model::PooledLayers make_dense_modules(std::span<const model::Dense> modules,
                                       std::string_view isa) {
  return [layers = std::vector<DenseLayer>(modules.begin(), modules.end()),
          kernels = &kernels::find_kernels(isa)](std::span<const float> state) {
    std::vector<float> values(state.begin(), state.end());
    for (const DenseLayer& layer : layers) values = layer.apply(*kernels, values);
    return values;
  };
}

model::PooledLayers make_scorer(const model::ScoringHead& head, std::string_view isa) {
  return [dense = make_dense_modules({&head.dense, head.dense.linear.weight ? 1U : 0U}, isa),
          output = Affine(head.output), kernels = &kernels::find_kernels(isa),
          probabilities = head.probabilities](std::span<const float> state) {
    std::vector<float> scores = output.apply(*kernels, dense(state));
    if (probabilities) apply_softmax(scores);
    return scores;
  };
}

}  // namespace lockstep::cpu
