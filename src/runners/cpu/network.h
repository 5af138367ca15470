#pragma once

#include <optional>
#include <vector>

#include "runners/cpu/blocks/residual.h"
#include "runners/cpu/draft_network.h"
#include "runners/cpu/embedding.h"

namespace lockstep::cpu {

/// The forward pass of a Blueprint. It holds no state of its own.
class Network {
 public:
  Network(Plan& plan, const model::Blueprint& model);

  std::size_t scratch_bytes(std::size_t rows, std::size_t outputs) const;
  std::uint64_t embedding_hash() const { return embedding_.hash(); }
  bool has_draft_head() const { return draft_.has_value(); }

  /// Fills in the step's positions and turns, and writes its sequences' state. The output lies in
  /// the scratch.
  model::StepOutput forward(Step step, const std::optional<model::DraftPath>& shortcut) const;

 private:
  std::span<const Token> lay_out(Step& step) const;
  Rows run_layers(const Step& step, std::span<const Token> tokens, Rows x,
                  const std::optional<model::DraftPath>& shortcut) const;

  std::size_t width_;
  Embedding embedding_;
  std::vector<Residual> blocks_;  // each layer's mixer, then its feed-forward block
  const Normaliser& final_norm_;
  const Matrix& head_;
  std::optional<DraftNetwork> draft_;
};

}  // namespace lockstep::cpu
