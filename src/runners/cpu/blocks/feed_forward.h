#pragma once

#include "model/blueprint.h"
#include "runners/cpu/plan.h"

namespace lockstep::cpu {

/// A FeedForward as it is run: a block's own, or one of its experts.
struct FeedForwardWeights {
  FeedForwardWeights(Plan& plan, const model::FeedForward& network);

  kernels::Function function;
  const Matrix& gate;
  const Matrix& up;
  const Matrix& down;
};

}  // namespace lockstep::cpu
