// Small towers that are drawn from a seed, for the golden checks and the tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "golden/draws.h"
#include "kernels/kernels.h"
#include "model/towers/tower.h"

namespace lockstep::golden {

/// A tower with every kind of stage, whose sizes, types and optional parts are drawn, and an input
/// that leaves about `rows` rows for its blocks.
class RandomTower {
 public:
  RandomTower(std::uint64_t seed, int rows);

  /// The values of the result, computed in pieces of `piece_work` multiply-adds.
  std::vector<float> encode(const kernels::Kernels& isa, int threads, std::size_t piece_work) const;

 private:
  bool sometimes() { return draws_.between(0, 1) == 0; }
  formats::Tensor tensor(std::size_t rows, std::size_t columns, float largest);
  model::Linear linear(std::size_t rows, std::size_t columns);
  model::Norm norm(std::size_t width);
  model::RowMap merger(model::Window::Join join);
  void add_blocks();
  void add_conformer();

  Draws draws_;
  std::size_t width_;
  bool has_bounds_;
  model::Tower tower_;
  model::TowerInput input_;
};

}  // namespace lockstep::golden
