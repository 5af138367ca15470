// Executes a conformer's model::LocalAttention and model::GatedConvolution. Both look only back,
// and slabs come in order, so each is one sweep that keeps what later rows need in the sheets.

#include <algorithm>
#include <memory>

#include "runners/cpu/towers/stage.h"

namespace lockstep::cpu {
namespace {

/// The rows that `write(row, out)` gives, ready for a product.
template <class Write>
Input conformer_input(const Pass& pass, std::size_t count, std::size_t width, const Write& write) {
  const Rows rows = pass.scratch.take_rows(count, width);
  return {pass, rows, [&](std::size_t row) { write(row, rows[row]); }};
}

/// Room for this many such inputs, or for results of their size.
std::size_t conformer_bytes(std::size_t inputs, std::size_t count, std::size_t width) {
  return inputs * (Rows::bytes(count, width) + Input::bytes(count, width));
}

/// Keeps the keys in TowerState::work and the values in TowerState::pages, as floats.
class LocalAttentionSweep final : public Sweep {
 public:
  LocalAttentionSweep(Weights& weights, const model::LocalAttention& attention)
      : head_size_(attention.query_scales.columns()),
        window_(attention.distances.rows()),
        scale_(attention.scale),
        key_scale_(attention.key_scale),
        soft_cap_(attention.soft_cap),
        input_norm_(weights.add(attention.input_norm)),
        query_(weights, attention.query),
        key_(weights, attention.key),
        value_(weights, attention.value),
        query_scales_(weights.add(attention.query_scales)),
        distances_(weights.add(attention.distances)),
        distance_key_(weights, attention.distance_key),
        output_(weights, attention.output),
        output_norm_(weights.add(attention.output_norm)) {}

  std::size_t begin(TowerState& state) const override {
    state.work.reshape(state.x.grid(), key_.outputs());
    state.pages.reshape(state.x.grid(), value_.outputs());
    return state.x.rows().count;
  }

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const Rows x = state.x.rows(first, count);
    const Input input = conformer_input(pass, count, x.width, [&](std::size_t row, float* out) {
      input_norm_.apply(pass.kernels, x[row], out);
    });
    const Rows queries = pass.scratch.take_rows(count, x.width);
    const Rows keys = state.work.rows(first, count);
    query_.project(pass, input, {queries});
    key_.project(pass, input, {keys});
    value_.project(pass, input, {state.pages.rows(first, count)});
    pass.for_each_row(count,
                      [&](std::size_t row) { pass.kernels.scale(key_scale_, x.width, keys[row]); });

    const Input distances =
        conformer_input(pass, window_, x.width, [&](std::size_t row, float* out) {
          std::copy_n(distances_.values + row * x.width, x.width, out);
        });
    const Rows distance_keys = pass.scratch.take_rows(window_, x.width);
    distance_key_.project(pass, distances, {distance_keys});

    const Rows scores = pass.scratch.take_rows(count, window_);
    const Input mixed = conformer_input(pass, count, x.width, [&](std::size_t row, float* out) {
      std::fill_n(out, x.width, 0.0F);
      for (std::size_t at = 0; at < x.width; at += head_size_) {
        const auto head = [&](const Rows& rows) { return rows.columns(at, head_size_); };
        const Head seen{head(state.work.rows()), head(state.pages.rows()), head(distance_keys)};
        attend(pass.kernels, seen, first + row, queries[row] + at, scores[row], out + at);
      }
    });
    const Rows results = queries;  // which have served
    output_.project(pass, mixed, {results});
    pass.for_each_row(count, [&](std::size_t row) {
      output_norm_.apply(pass.kernels, results[row], results[row]);
      pass.kernels.add_scaled(results[row], 1, x.width, x[row]);
    });
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    // One of the four is for a matrix with bounds.
    return conformer_bytes(4, rows, input_norm_.width) +
           conformer_bytes(3, window_, input_norm_.width) + Rows::bytes(rows, window_);
  }

  std::size_t row_work(const TowerState& /*state*/) const override { return 5 * key_.row_work(); }

 private:
  struct Head {
    Rows keys;
    Rows values;
    Rows distance_keys;
  };

  /// The values are added from the nearest, each by one fused multiply-add.
  void attend(const kernels::Kernels& kernels, const Head& head, std::size_t row, float* query,
              float* scores, float* out) const {
    kernels.scale(scale_, head_size_, query);
    kernels.multiply(query, query_scales_.values, head_size_, query);
    const std::size_t seen = std::min(window_, row + 1);
    for (std::size_t back = 0; back < seen; ++back) {
      scores[back] = kernels.dot(query, head.keys[row - back], head_size_) +
                     kernels.dot(query, head.distance_keys[back], head_size_);
    }
    kernels.soft_cap(soft_cap_, seen, scores);
    const float total = kernels.exp_sum(scores, seen, kernels.max_value(scores, seen), scores);
    for (std::size_t back = 0; back < seen; ++back) {
      kernels.add_scaled(head.values[row - back], scores[back] / total, head_size_, out);
    }
  }

  std::size_t head_size_;
  std::size_t window_;
  float scale_;
  float key_scale_;
  float soft_cap_;
  const Normaliser& input_norm_;
  BoundedMatrix query_;
  BoundedMatrix key_;
  BoundedMatrix value_;
  const Vector& query_scales_;
  const Vector& distances_;
  BoundedMatrix distance_key_;
  BoundedMatrix output_;
  const Normaliser& output_norm_;
};

/// Keeps the results of `input` in TowerState::work, where the gated values replace the first half.
class GatedConvolutionSweep final : public Sweep {
 public:
  GatedConvolutionSweep(Weights& weights, const model::GatedConvolution& convolution)
      : taps_(convolution.kernel.rows()),
        input_norm_(weights.add(convolution.input_norm)),
        input_(weights, convolution.input),
        kernel_(weights.add(convolution.kernel)),
        norm_(weights.add(convolution.norm)),
        output_(weights, convolution.output) {}

  std::size_t begin(TowerState& state) const override {
    state.work.reshape(state.x.grid(), input_.outputs());
    return state.x.rows().count;
  }

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const kernels::Kernels& kernels = pass.kernels;
    const Rows x = state.x.rows(first, count);
    const Input input = conformer_input(pass, count, x.width, [&](std::size_t row, float* out) {
      input_norm_.apply(kernels, x[row], out);
    });
    const Rows halves = state.work.rows(first, count);
    input_.project(pass, input, {halves});
    pass.for_each_row(count, [&](std::size_t row) {
      kernels.activate(kernels::Function::sigmoid, halves[row] + x.width, halves[row], x.width,
                       halves[row]);
    });
    const Rows results = pass.scratch.take_rows(count, x.width);
    const Input mixed = conformer_input(pass, count, x.width, [&](std::size_t row, float* out) {
      // Each product is rounded, and they are added from the newest row.
      std::fill_n(out, x.width, 0.0F);
      for (std::size_t back = 0; back < std::min(taps_, first + row + 1); ++back) {
        kernels.multiply(state.work.rows()[first + row - back],
                         kernel_.values + (taps_ - 1 - back) * x.width, x.width, results[row]);
        kernels.add_scaled(results[row], 1, x.width, out);
      }
      norm_.apply(kernels, out, out);
      kernels.activate(kernels::Function::silu, out, nullptr, x.width, out);
    });
    output_.project(pass, mixed, {results});
    pass.for_each_row(
        count, [&](std::size_t row) { kernels.add_scaled(results[row], 1, x.width, x[row]); });
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return conformer_bytes(4, rows, norm_.width);
  }

  std::size_t row_work(const TowerState& /*state*/) const override {
    return input_.row_work() + output_.row_work();
  }

 private:
  std::size_t taps_;
  const Normaliser& input_norm_;
  BoundedMatrix input_;
  const Vector& kernel_;
  const Normaliser& norm_;
  BoundedMatrix output_;
};

}  // namespace

void add_stage(TowerPlan& plan, const model::LocalAttention& attention) {
  plan.sweeps.push_back(std::make_unique<LocalAttentionSweep>(plan.weights, attention));
}

void add_stage(TowerPlan& plan, const model::GatedConvolution& convolution) {
  plan.sweeps.push_back(std::make_unique<GatedConvolutionSweep>(plan.weights, convolution));
}

}  // namespace lockstep::cpu
