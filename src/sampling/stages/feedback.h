// Mirostat and adaptive-p, which learn from the probabilities of the tokens that they draw. Each
// takes its starting state from the settings at its first draw, since a script may switch it on
// late.
#pragma once

#include <cstddef>
#include <optional>

#include "sampling/candidates.h"
#include "sampling/chain_settings.h"

namespace lockstep::sampling {

class Mirostat {
 public:
  void truncate(Candidates& candidates, const ChainSettings& settings,
                std::size_t vocabulary_size) const;
  void learn(double probability, const ChainSettings& settings);

 private:
  double surprise_limit(const ChainSettings& settings) const {
    return mu_.value_or(2.0 * settings.mirostat_tau);
  }

  std::optional<double> mu_;  // in bits
};

class AdaptiveP {
 public:
  /// Replaces the logits by a peak at the probability that would bring the average to the target.
  /// Leaves the candidates' earlier probabilities, by slot, in `probabilities`.
  void reshape(Candidates& candidates, const ChainSettings& settings,
               std::vector<float>& probabilities) const;
  void learn(double probability, const ChainSettings& settings);

 private:
  // A decaying average is sum_ / weight_. No weight means no draw yet.
  double sum_ = 0;
  double weight_ = 0;
};

}  // namespace lockstep::sampling
