#pragma once

#include <memory>

#include "runners/cpu/blocks/body.h"

namespace lockstep::cpu {

/// Executes a Block.
class Residual {
 public:
  Residual(Plan& plan, const model::Blueprint& model, const model::Block& block);

  std::size_t scratch_bytes(std::size_t rows) const;
  void add_to(const Step& step, Rows x) const;
  /// For attention whose result nobody needs: stores the keys and values alone.
  void remember(const Step& step, Rows x) const;

 private:
  Input normalise(const Step& step, Rows x) const;

  std::size_t width_;
  const Normaliser* input_norm_;
  std::unique_ptr<Body> body_;
  const Normaliser* output_norm_;
};

}  // namespace lockstep::cpu
