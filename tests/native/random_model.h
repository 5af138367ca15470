#pragma once

#include "golden/random_model.h"
#include "support/random_weights.h"

namespace lockstep::testing {

using golden::kDrawnTypes;
using golden::RandomModel;
using golden::StateKind;
using golden::WeightTypes;

/// The least that can be fed from `position`: one token, or a chunk whose rows see each other.
inline model::Feed least_feed(model::SequenceId sequence, std::span<const Token> tokens,
                              int position, const std::vector<LoraScale>& adapters,
                              const std::vector<model::PlacedChunk>& media) {
  const model::PlacedChunk* placed = model::chunk_at(media, position);
  const int count = placed != nullptr && placed->whole ? placed->end() - position : 1;
  return {.sequence = sequence,
          .tokens = tokens.subspan(position, count),
          .outputs = count,
          .media = &media,
          .adapters = adapters};
}

/// The logits after each token, fed one at a time to a fresh sequence.
inline std::vector<std::vector<std::uint32_t>> plain_logit_bits(
    model::Runner& runner, std::span<const Token> tokens,
    const std::vector<LoraScale>& adapters = {},
    const std::vector<model::PlacedChunk>& media = {}) {
  std::vector<std::vector<std::uint32_t>> rows;
  const model::SequenceId sequence = runner.create();
  while (rows.size() < tokens.size()) {
    const model::Feed feed = least_feed(sequence, tokens, runner.length(sequence), adapters, media);
    const model::StepOutput output = runner.step({&feed, 1});
    for (int i = 0; i < feed.outputs; ++i) rows.push_back(bits_of(output.logits(i)));
  }
  runner.drop(sequence);
  return rows;
}

}  // namespace lockstep::testing
