#include "runners/cpu/towers/stage.h"

#include <algorithm>

namespace lockstep::cpu {

void Sheet::reshape(const model::Grid& grid, std::size_t width) {
  grid_ = grid;
  rows_ = {rows_.data, grid.rows(), width, Rows::stride_for(width)};
  bytes_ = std::max(bytes_, Rows::bytes(rows_.count, width));
}

void Sheet::allocate() {
  if (memory_.size() >= bytes_) return;
  memory_ = Memory();
  memory_ = Memory(bytes_);
  rows_.data = reinterpret_cast<float*>(memory_.data());
}

void clamp_row(const model::Bounds& bounds, const float* x, std::size_t count, float* out) {
  const float low = bounds.low;
  const float high = bounds.high;
  for (std::size_t i = 0; i < count; ++i) out[i] = std::min(std::max(x[i], low), high);
}

BoundedMatrix::BoundedMatrix(Weights& weights, const model::Linear& linear)
    : matrix_(weights.add(linear)),
      input_bounds_(linear.input_bounds),
      output_bounds_(linear.output_bounds) {}

bool BoundedMatrix::has_bounds() const {
  return input_bounds_ != model::Bounds() || output_bounds_ != model::Bounds();
}

std::size_t BoundedMatrix::scratch_bytes(std::size_t rows) const {
  return has_bounds() ? Rows::bytes(rows, matrix_.columns) + Input::bytes(rows, matrix_.columns)
                      : 0;
}

void BoundedMatrix::project(const Pass& pass, const Input& input, Target target) const {
  if (!has_bounds()) return cpu::project(pass, input, {{matrix_, target}});
  const Scratch::Scope scope(pass.scratch);
  const Rows& x = input.rows();
  const Rows clamped = pass.scratch.take_rows(x.count, x.width);
  const Input bounded(pass, clamped, [&](std::size_t row) {
    clamp_row(input_bounds_, x[row], x.width, clamped[row]);
  });
  cpu::project(pass, bounded, {{matrix_, target}});
  pass.for_each_row(x.count, [&](std::size_t row) {
    clamp_row(output_bounds_, target.rows[row], matrix_.rows, target.rows[row]);
  });
}

}  // namespace lockstep::cpu
