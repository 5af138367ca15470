// What executes a tower's stages. Each becomes one or more sweeps.
//
// A sweep visits the rows once, a slab at a time. The work can pause after any slab, so that a
// decoder's steps can go in between. A row's result never depends on where the slabs end.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "model/towers/tower.h"
#include "runners/cpu/product.h"
#include "runners/cpu/weights.h"

namespace lockstep::cpu {

/// Rows on a grid, in memory of their own. The memory comes only with allocate(), so a tower can be
/// gone through just for its shapes.
class Sheet {
 public:
  /// The values are then unspecified, unless the width is the same and there are no more rows.
  void reshape(const model::Grid& grid, std::size_t width);
  void allocate();

  const model::Grid& grid() const { return grid_; }
  const Rows& rows() const { return rows_; }
  Rows rows(std::size_t first, std::size_t count) const { return rows_.rows(first, count); }
  /// Of its largest shape so far.
  std::size_t bytes() const { return bytes_; }

 private:
  model::Grid grid_;
  Rows rows_;
  std::size_t bytes_ = 0;
  Memory memory_;
};

/// All that one chunk holds on its way through a tower.
struct TowerState {
  model::TowerInput input;
  Sheet x;
  Sheet work;   // for any stage's own use, until it ends
  Sheet pages;  // likewise
  std::vector<Sheet> taps;
};

class Sweep {
 public:
  virtual ~Sweep() = default;

  /// Reshapes the sheets that it will write, and returns how many rows it visits. It touches no
  /// values, and neither does end().
  virtual std::size_t begin(TowerState& state) const { return state.x.rows().count; }
  /// Slabs come in order, and start at multiples of Input::kMaxGroupRows. The scratch is given back
  /// after each.
  virtual void run(const Pass& pass, const TowerState& state, std::size_t first,
                   std::size_t count) const = 0;
  virtual void end(TowerState& /*state*/) const {}

  /// The most that run() takes from the scratch for this many rows.
  virtual std::size_t scratch_bytes(std::size_t rows) const = 0;
  /// Roughly the multiply-adds of one row, after begin().
  virtual std::size_t row_work(const TowerState& state) const = 0;
};

/// What the stages ask for as they are built, in order.
struct TowerPlan {
  const model::Tower& tower;
  Weights& weights;
  std::size_t threads = 1;
  std::size_t width = 0;  // of x after the stages so far
  std::size_t taps = 0;
  std::vector<std::unique_ptr<Sweep>> sweeps;
};

// One for each alternative of model::Stage.
void add_stage(TowerPlan& plan, const model::RowMap& map);
void add_stage(TowerPlan& plan, const model::Positions& positions);
void add_stage(TowerPlan& plan, const model::Trim& trim);
void add_stage(TowerPlan& plan, const model::Tap& tap);
void add_stage(TowerPlan& plan, const model::Block& block);
void add_stage(TowerPlan& plan, const model::LocalAttention& attention);
void add_stage(TowerPlan& plan, const model::GatedConvolution& convolution);

/// A model::Linear with its bounds.
class BoundedMatrix {
 public:
  BoundedMatrix(Weights& weights, const model::Linear& linear);

  const Matrix& matrix() const { return matrix_; }
  /// 0 if the tower lacks it.
  std::size_t outputs() const { return matrix_.rows; }
  bool has_bounds() const;
  std::size_t row_work() const { return matrix_.rows * matrix_.columns; }
  /// What project() takes, and gives back.
  std::size_t scratch_bytes(std::size_t rows) const;

  /// The input must hold its floats. Only a matrix without bounds can accumulate.
  void project(const Pass& pass, const Input& input, Target target) const;

 private:
  const Matrix& matrix_;
  model::Bounds input_bounds_;
  model::Bounds output_bounds_;
};

/// `out` may be `x`.
void clamp_row(const model::Bounds& bounds, const float* x, std::size_t count, float* out);

}  // namespace lockstep::cpu
