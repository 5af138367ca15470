#pragma once

#include <string>

#include "model/blueprint.h"
#include "model/native_runner.h"
#include "support/random_weights.h"

namespace lockstep::testing {

/// A small model whose shapes, weight types and optional parts are all drawn from the seed.
struct RandomModel {
  explicit RandomModel(std::uint64_t seed);

  std::unique_ptr<model::Runner> make_runner(const std::string& isa = "", int threads = 1) const;
  std::vector<Token> draw_tokens(int count);

  Draws draws;
  model::Blueprint blueprint;
  model::NativeOptions options;

 private:
  formats::Tensor vector(std::size_t size, float centre, float spread);
  formats::Tensor matrix(std::size_t rows, std::size_t columns);
  model::Linear linear(std::size_t rows, std::size_t columns);
  model::Norm norm(std::size_t width);
  model::Attention attention();
  model::FeedForward feed_forward();
  model::Block mixer_block();
  model::Block feed_forward_block();
  bool sometimes() { return draws.between(0, 2) == 0; }
};

/// The logits after each token, fed one at a time to a fresh sequence.
std::vector<std::vector<std::uint32_t>> plain_logit_bits(model::Runner& runner,
                                                         std::span<const Token> tokens);

}  // namespace lockstep::testing
