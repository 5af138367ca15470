// Matrix products, split into tasks for the pool. A task is one group of rows times one panel.
#pragma once

#include <initializer_list>
#include <span>

#include "runners/cpu/pass.h"
#include "runners/cpu/weights.h"

namespace lockstep::cpu {

/// Rows that are ready to be multiplied by a matrix of any type. They are cut into groups that
/// stay in a core's cache while the panels stream past.
class Input {
 public:
  static constexpr std::size_t kMaxGroupRows = 64;

  /// The scratch that the constructor takes.
  static std::size_t bytes(std::size_t rows, std::size_t width);

  /// Quantises each row straight after `prepare(row)` has written it.
  template <class Prepare>
  Input(const Pass& pass, Rows rows, const Prepare& prepare) : Input(pass, rows, Unfilled{}) {
    pass.for_each_row(rows.count, [&](std::size_t row) {
      prepare(row);
      quantise(row);
    });
  }
  Input(const Pass& pass, Rows rows) : Input(pass, rows, [](std::size_t) {}) {}

  /// Leaves it to the caller to quantise each row, so that many inputs can share one barrier.
  struct Unfilled {};
  Input(const Pass& pass, Rows rows, Unfilled);
  void quantise(std::size_t row) const;
  /// Quantises only `count` columns from `first`, which are whole blocks.
  void quantise(std::size_t row, std::size_t first, std::size_t count) const;
  /// Instead of quantise(): takes one panel's columns of `count` rows from a tile. It keeps either
  /// the blocks or the floats, whichever `reader` multiplies.
  void store_tile(const float* tile, std::size_t first, std::size_t count, std::size_t panel,
                  const Matrix& reader) const;
  /// Instead of quantise(): takes the blocks, and not the floats, of another input's row.
  void copy_quantised(const Input& from, std::size_t from_row, std::size_t row) const;

  const Rows& rows() const { return rows_; }
  std::size_t groups() const { return kernels::divide_up(rows_.count, group_rows_); }
  std::size_t first_row(std::size_t group) const { return group * group_rows_; }
  std::size_t row_count(std::size_t group) const {
    return std::min(group_rows_, rows_.count - first_row(group));
  }

  /// As [width / 32][row_count(group)].
  kernels::InputBlock* blocks(std::size_t group) const;

  /// Writes one group times one panel, without the bias, to float[row_count(group)][32].
  void multiply(const Matrix& matrix, std::size_t panel, std::size_t group, float* tile) const;

 private:
  const kernels::Kernels& kernels_;
  Rows rows_;
  std::size_t group_rows_;
  kernels::InputBlock* blocks_;  // [group][width / 32][row]
};

/// Where a product goes.
struct Target {
  Rows rows;
  bool accumulate = false;
};

struct Projection {
  const Matrix& matrix;  // may be absent
  Target target;
};

/// Multiplies one input by several matrices, with one barrier.
void project(const Pass& pass, const Input& input, std::initializer_list<Projection> projections);

kernels::Function function_of(model::Activation activation);

/// The first half of a feed-forward network: activation(gate x, up x), for `down` to multiply.
struct Widening {
  kernels::Activation activation;
  const Matrix& gate;  // may be absent
  const Matrix& up;
  const Matrix& down;
};

/// Fills `out`, which was made Unfilled.
void project_activated(const Pass& pass, const Input& input, const Widening& widening,
                       const Input& out);

/// Lists the products of the next loop, so that its tasks can share the work of the LoRA adapters.
class LoopProducts {
 public:
  explicit LoopProducts(const Pass& pass);

  /// The input has the rows of the pass, or else those with these `mixes`.
  void add(const Input& input, const Matrix& matrix) const { add(input, matrix, pass_.mixes); }
  void add(const Input& input, const Matrix& matrix, std::span<const Mix> mixes) const;

 private:
  const Pass& pass_;
};

/// project() and project_activated(), one task at a time, for a caller that puts many products
/// behind one barrier. It must list them in a LoopProducts first.
std::size_t product_tasks(const Input& input, const Matrix& matrix);
void project_task(const Pass& pass, const Input& input, const Projection& projection,
                  std::size_t task);
void project_activated_task(const Pass& pass, const Input& input, const Widening& widening,
                            const Input& out, std::size_t task);

}  // namespace lockstep::cpu
