#pragma once

#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "model/blueprint.h"

namespace lockstep::model {

/// Executes a scoring head, in floats. Any threads may share one.
class Scorer {
 public:
  Scorer(const ScoringHead& head, const kernels::Kernels& kernels);

  /// A value for each label.
  std::vector<float> score(std::span<const float> state) const;

 private:
  struct Affine {
    explicit Affine(const Linear& linear);
    std::vector<float> apply(const kernels::Kernels& kernels, std::span<const float> x) const;

    std::vector<float> columns;  // [inputs, outputs]
    std::vector<float> bias;     // [outputs]
  };

  const kernels::Kernels& kernels_;
  std::optional<Affine> dense_;
  Affine output_;
  bool probabilities_;
};

}  // namespace lockstep::model
