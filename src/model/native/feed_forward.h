#pragma once

#include "model/blueprint.h"
#include "model/native/plan.h"

namespace lockstep::model {

/// A FeedForward as it is run: a block's own, or one of its experts.
struct FeedForwardWeights {
  FeedForwardWeights(Plan& plan, const FeedForward& network);

  kernels::Function function;
  const Matrix& gate;
  const Matrix& up;
  const Matrix& down;
};

}  // namespace lockstep::model
