#pragma once

#include <vector>

#include "model/blueprint.h"
#include "runners/cpu/plan.h"
#include "runners/cpu/step.h"

namespace lockstep::cpu {

/// Turns tokens and positions into what the first layer reads. The tables stay in the file: a
/// step reads one row a token, and a copy in memory would be a quarter of a small model.
class Embedding {
 public:
  Embedding(Plan& plan, const model::Blueprint& model);

  std::size_t scratch_bytes(std::size_t rows) const;

  void embed(const Step& step, std::span<const Token> tokens, Rows out) const;

  /// The value of Step::turns, in the scratch.
  std::span<const Rows> turns(const Step& step) const;

  /// Of the tables' contents.
  std::uint64_t hash() const;

 private:
  formats::Tensor tokens_;
  formats::Tensor positions_;
  float scale_;
  bool tied_;
  std::vector<model::Rope> ropes_;
};

}  // namespace lockstep::cpu
