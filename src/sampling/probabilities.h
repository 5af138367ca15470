#pragma once

#include <span>
#include <vector>

#include "lockstep/token.h"
#include "sampling/workspace.h"

namespace lockstep::sampling {

struct TokenValue {
  Token token;
  float value;
};

/// One token's probability or log-probability, and the most likely tokens', in descending order.
struct Probabilities {
  float value = 0;
  std::vector<TokenValue> top;
};

/// The log-softmax of a whole row. The log of 0 is the lowest finite float.
Probabilities raw_logprobs(std::span<const float> logits, Token token, std::size_t top_count,
                           Workspace& workspace);

/// The probabilities that the last Sampler::sample() with this workspace drew from.
Probabilities final_probabilities(Token token, std::size_t top_count, Workspace& workspace);

}  // namespace lockstep::sampling
