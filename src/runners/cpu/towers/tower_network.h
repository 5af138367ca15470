// Executes a model::Tower, in pieces.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "runners/cpu/towers/stage.h"

namespace lockstep::cpu {

class TowerNetwork {
 public:
  /// Adds the tower's weights to `weights`, which must be loaded before a TowerRun.
  TowerNetwork(const model::Tower& tower, Weights& weights, int threads);

  struct Measures {
    model::Grid grid;       // of the result
    std::size_t width = 0;  // likewise, with the taps
    std::size_t bytes = 0;  // that a TowerRun holds at its fullest
  };

  /// Reads no values. It throws if the input is too small for the tower.
  Measures measure(const model::TowerInput& input) const;

 private:
  friend class TowerRun;

  TowerState start(model::TowerInput input) const;

  std::size_t slab_rows_;  // at most
  std::size_t taps_ = 0;
  std::size_t scratch_bytes_ = 0;
  std::vector<std::unique_ptr<Sweep>> sweeps_;
};

/// One chunk on its way through a tower.
class TowerRun {
 public:
  TowerRun(const TowerNetwork& network, model::TowerInput input);

  /// Does about `work` multiply-adds, and at least one slab. After the last, it returns the values
  /// as [rows, width]. It takes the pool's Lease.
  std::optional<std::vector<float>> advance(const kernels::Kernels& kernels, ThreadPool& pool,
                                            std::size_t work);

 private:
  std::vector<float> result() const;

  const TowerNetwork& network_;
  TowerState state_;
  Scratch scratch_;
  std::size_t sweep_ = 0;
  std::size_t row_ = 0;   // the next one of that sweep
  std::size_t rows_ = 0;  // that it visits
};

}  // namespace lockstep::cpu
