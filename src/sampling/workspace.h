#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sampling/candidates.h"
#include "sampling/stages/repetition.h"

namespace lockstep::sampling {

/// Scratch memory for Sampler::sample(), one for each thread that samples. It grows to fit.
class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(const kernels::Kernels& isa) : candidates(isa), other(isa), typicality(isa) {}

  /// After a sample, what it drew from.
  Candidates candidates;
  /// For softmaxes on the side, which leave `candidates` as it is.
  Candidates other;
  Candidates typicality;

  std::vector<std::uint64_t> mask;
  std::vector<Token> window;
  std::vector<std::uint32_t> sort_keys;
  std::vector<float> probabilities;
  RepetitionScratch repetition;
  std::optional<Token> infill_end;
};

}  // namespace lockstep::sampling
