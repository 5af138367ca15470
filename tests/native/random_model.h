#pragma once

#include "golden/random_model.h"
#include "support/random_weights.h"

namespace lockstep::testing {

using golden::kDrawnTypes;
using golden::RandomModel;
using golden::StateKind;
using golden::WeightTypes;

/// The logits after each token, fed one at a time to a fresh sequence.
inline std::vector<std::vector<std::uint32_t>> plain_logit_bits(
    model::Runner& runner, std::span<const Token> tokens,
    const std::vector<LoraScale>& adapters = {}) {
  std::vector<std::vector<std::uint32_t>> rows;
  const model::SequenceId sequence = runner.create();
  for (const Token& token : tokens) {
    const model::Feed feed{.sequence = sequence, .tokens = {&token, 1}, .adapters = adapters};
    rows.push_back(bits_of(runner.step({&feed, 1}).logits(0)));
  }
  runner.drop(sequence);
  return rows;
}

}  // namespace lockstep::testing
