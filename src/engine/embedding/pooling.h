#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "lockstep/pooling.h"

/// From hidden states to an embedding. Every sum goes in the order of the tokens or dimensions.
namespace lockstep::engine {

struct TokenRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end > begin ? end - begin : 0; }
};

/// Which of a passage's hidden states a pooling other than `rank` reads. A pooling that gives one
/// vector leaves out the first `skipped` tokens, but never the last.
TokenRange pooled_tokens(Pooling pooling, std::size_t tokens, std::size_t skipped);

/// Takes the next of those states into `pooled`, which starts empty. A mean is left as a sum.
void pool_state(Pooling pooling, std::span<const float> state, std::vector<float>& pooled);

/// Divides as EmbedOptions::normalize says. A divisor of 0 leaves zeros.
void normalise_embedding(int norm, std::span<float> values);

}  // namespace lockstep::engine
