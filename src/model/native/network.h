#pragma once

#include <memory>
#include <vector>

#include "model/native/body.h"
#include "model/native/embedding.h"

namespace lockstep::model {

/// Executes a Block.
class Residual {
 public:
  Residual(Plan& plan, const Blueprint& model, const Block& block);

  std::size_t scratch_bytes(std::size_t rows) const;
  void add_to(const Step& step, Rows x) const;

 private:
  std::size_t width_;
  const Normaliser* input_norm_;
  std::unique_ptr<Body> body_;
  const Normaliser* output_norm_;
};

/// The forward pass of a Blueprint. It holds no state of its own.
class Network {
 public:
  Network(Plan& plan, const Blueprint& model);

  std::size_t scratch_bytes(std::size_t rows, std::size_t outputs) const;
  std::uint64_t embedding_hash() const { return embedding_.hash(); }

  /// Fills in the step's positions and turns, and writes its sequences' state. The output lies in
  /// the scratch.
  StepOutput forward(Step step) const;

 private:
  StepOutput read_out(const Step& step, Rows x) const;

  std::size_t width_;
  Embedding embedding_;
  std::vector<Residual> blocks_;  // each layer's mixer, then its feed-forward block
  const Normaliser& final_norm_;
  const Matrix& head_;
};

}  // namespace lockstep::model
