#include "runners/cpu/product.h"

#include "runners/cpu/lora/deltas.h"

namespace lockstep::cpu {
namespace {

using kernels::InputBlock;
using kernels::kBlockColumns;
using kernels::kPanelRows;

struct alignas(kernels::kCacheLine) Tile {
  float values[Input::kMaxGroupRows * kPanelRows];
};

// Groups of about equal size, in fours. Wide rows get smaller groups, to stay near 512 KiB.
std::size_t choose_group_rows(const Rows& rows) {
  const std::size_t most = rows.width > 5120 ? Input::kMaxGroupRows / 2 : Input::kMaxGroupRows;
  return kernels::round_up(kernels::divide_up(rows.count, kernels::divide_up(rows.count, most)), 4);
}

const float* bias_of(const Matrix& matrix, std::size_t panel) {
  return matrix.bias.values != nullptr ? matrix.bias.values + panel * kPanelRows : nullptr;
}

// A tile's rows lie far apart, so they are fetched while the tile is computed. GCC drops a call to
// a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_tile(const float* first, std::size_t rows,
                                                 std::size_t stride) {
  for (std::size_t row = 0; row < rows; ++row) {
    __builtin_prefetch(first + row * stride, 1);
    __builtin_prefetch(first + row * stride + kPanelRows / 2, 1);
  }
}

/// The matrix's product, and then the terms of any adapters.
void multiply_adapted(const Pass& pass, const Input& input, const Matrix& matrix, std::size_t panel,
                      std::size_t group, float* tile) {
  const bool is_adapted = pass.deltas != nullptr && matrix.factors != nullptr;
  if (is_adapted) pass.deltas->begin_tile(pass.kernels, matrix, panel, group);
  input.multiply(matrix, panel, group, tile);
  if (is_adapted) pass.deltas->end_tile(pass.kernels, matrix, panel, group, tile);
}

}  // namespace

std::size_t Input::bytes(std::size_t rows, std::size_t width) {
  return Scratch::bytes<InputBlock>(rows * (width / kBlockColumns));
}

Input::Input(const Pass& pass, Rows rows, Unfilled)
    : kernels_(pass.kernels),
      rows_(rows),
      group_rows_(choose_group_rows(rows)),
      blocks_(pass.scratch.take<InputBlock>(rows.count * (rows.width / kBlockColumns)).data()) {}

InputBlock* Input::blocks(std::size_t group) const {
  return blocks_ + first_row(group) * (rows_.width / kBlockColumns);
}

void Input::quantise(std::size_t row) const {
  // Only float matrices have other widths.
  if (rows_.width % kBlockColumns == 0) quantise(row, 0, rows_.width);
}

void Input::quantise(std::size_t row, std::size_t first, std::size_t count) const {
  const std::size_t group = row / group_rows_;
  const std::size_t stride = row_count(group);
  kernels_.quantise_row(rows_[row] + first, count,
                        blocks(group) + first / kBlockColumns * stride + row % group_rows_, stride);
}

// A panel's outputs are exactly one block of the next product's input.
void Input::store_tile(const float* tile, std::size_t first, std::size_t count, std::size_t panel,
                       const Matrix& reader) const {
  static_assert(kPanelRows == kBlockColumns);
  if (!formats::is_quantised(reader.type)) {
    kernels_.store_tile(tile, count, nullptr, false, rows_[first] + panel * kPanelRows,
                        rows_.stride);
    return;
  }
  // Within a group, the blocks of one panel follow each other as the rows of the tile do.
  for (const std::size_t end = first + count; first < end;) {
    const std::size_t group = first / group_rows_;
    const std::size_t rows = std::min(end, first_row(group + 1)) - first;
    kernels_.quantise_row(tile, rows * kBlockColumns,
                          blocks(group) + panel * row_count(group) + first % group_rows_, 1);
    first += rows;
    tile += rows * kPanelRows;
  }
}

void Input::copy_quantised(const Input& from, std::size_t from_row, std::size_t row) const {
  const InputBlock* source = from.blocks(from_row / from.group_rows_) + from_row % from.group_rows_;
  const std::size_t source_stride = from.row_count(from_row / from.group_rows_);
  InputBlock* out = blocks(row / group_rows_) + row % group_rows_;
  const std::size_t stride = row_count(row / group_rows_);
  for (std::size_t i = 0; i < rows_.width / kBlockColumns; ++i) {
    out[i * stride] = source[i * source_stride];
  }
}

void Input::multiply(const Matrix& matrix, std::size_t panel, std::size_t group,
                     float* tile) const {
  const std::byte* weights = matrix.data + panel * matrix.panel_bytes;
  if (formats::is_quantised(matrix.type)) {
    kernels_.multiply_quantised(matrix.type, weights, matrix.columns, blocks(group),
                                row_count(group), tile);
  } else {
    kernels_.multiply_floats(matrix.type, weights, matrix.columns, rows_[first_row(group)],
                             rows_.stride, row_count(group), tile);
  }
  if (matrix.scale != 1) kernels_.scale(matrix.scale, row_count(group) * kPanelRows, tile);
}

LoopProducts::LoopProducts(const Pass& pass) : pass_(pass) {
  if (pass.deltas != nullptr) pass.deltas->clear();
}

void LoopProducts::add(const Input& input, const Matrix& matrix, std::span<const Mix> mixes) const {
  if (pass_.deltas != nullptr) pass_.deltas->add(input, matrix, mixes);
}

std::size_t product_tasks(const Input& input, const Matrix& matrix) {
  return input.groups() * matrix.panels();
}

void project_task(const Pass& pass, const Input& input, const Projection& projection,
                  std::size_t task) {
  const auto& [matrix, target] = projection;
  const std::size_t group = task / matrix.panels();
  const std::size_t panel = task % matrix.panels();
  float* out = target.rows[input.first_row(group)] + panel * kPanelRows;
  prefetch_tile(out, input.row_count(group), target.rows.stride);
  Tile tile;
  multiply_adapted(pass, input, matrix, panel, group, tile.values);
  pass.kernels.store_tile(tile.values, input.row_count(group), bias_of(matrix, panel),
                          target.accumulate, out, target.rows.stride);
}

void project(const Pass& pass, const Input& input, std::initializer_list<Projection> projections) {
  std::size_t panels = 0;
  const LoopProducts products(pass);
  for (const Projection& projection : projections) {
    panels += projection.matrix.panels();
    products.add(input, projection.matrix);
  }
  pass.pool.for_each(input.groups() * panels, [&](std::size_t task, int) {
    std::size_t panel = task % panels;
    const Projection* projection = projections.begin();
    for (; panel >= projection->matrix.panels(); ++projection) panel -= projection->matrix.panels();
    project_task(pass, input, *projection, task / panels * projection->matrix.panels() + panel);
  });
}

kernels::Function function_of(model::Activation activation) {
  switch (activation) {
    case model::Activation::gelu_tanh: return kernels::Function::gelu_tanh;
    case model::Activation::gelu: return kernels::Function::gelu;
    case model::Activation::relu_squared: return kernels::Function::relu_squared;
    case model::Activation::clamped_swiglu: return kernels::Function::clamped_swiglu;
    case model::Activation::capped_swiglu: return kernels::Function::capped_swiglu;
    case model::Activation::silu: break;
  }
  return kernels::Function::silu;
}

void project_activated_task(const Pass& pass, const Input& input, const Widening& widening,
                            const Input& out, std::size_t task) {
  const auto& [activation, gate, up, down] = widening;
  const std::size_t group = task / up.panels();
  const std::size_t panel = task % up.panels();
  const std::size_t rows = input.row_count(group);
  const auto multiply = [&](const Matrix& matrix, Tile& tile) {
    multiply_adapted(pass, input, matrix, panel, group, tile.values);
    if (const float* bias = bias_of(matrix, panel)) {
      pass.kernels.store_tile(tile.values, rows, bias, false, tile.values, kPanelRows);
    }
  };
  const bool gated = gate.rows > 0;
  Tile activated;
  Tile factor;
  multiply(gated ? gate : up, activated);
  if (gated) multiply(up, factor);
  pass.kernels.activate_gated(activation, activated.values, gated ? factor.values : nullptr,
                              rows * kPanelRows, activated.values);
  out.store_tile(activated.values, input.first_row(group), rows, panel, down);
}

void project_activated(const Pass& pass, const Input& input, const Widening& widening,
                       const Input& out) {
  const LoopProducts products(pass);
  products.add(input, widening.gate);
  products.add(input, widening.up);
  pass.pool.for_each(product_tasks(input, widening.up), [&](std::size_t task, int) {
    project_activated_task(pass, input, widening, out, task);
  });
}

}  // namespace lockstep::cpu
