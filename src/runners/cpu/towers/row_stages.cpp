// Executes the stages that are not blocks: model::RowMap, Tap, Positions and Trim.

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "runners/cpu/towers/stage.h"

namespace lockstep::cpu {
namespace {

using Join = model::Window::Join;

/// Writes the row that a window makes at one place of the new grid. A mean adds its rows in order,
/// and is multiplied by the reciprocal of their count.
void read_window(const kernels::Kernels& kernels, const model::Window& window, const Sheet& from,
                 const model::Grid& grid, std::size_t row, float* out) {
  const model::Grid& source = from.grid();
  const std::size_t width = from.rows().width;
  const std::size_t area = std::size_t{1} * window.down.size * window.across.size;
  const std::size_t line = row / grid.width;
  const std::size_t plane = line / grid.height;
  const int top = static_cast<int>(line % grid.height) * window.down.stride;
  const int left = static_cast<int>(row % grid.width) * window.across.stride;
  std::fill_n(out, window.join == Join::mean ? width : area * width, 0.0F);
  for (std::size_t at = 0; at < area; ++at) {
    const int y = top + static_cast<int>(at / window.across.size) - window.down.pad_before;
    const int x = left + static_cast<int>(at % window.across.size) - window.across.pad_before;
    if (y < 0 || y >= source.height || x < 0 || x >= source.width) continue;
    const float* values = from.rows()[(plane * source.height + y) * source.width + x];
    if (window.join == Join::mean) {
      kernels.add_scaled(values, 1, width, out);
    } else if (window.join == Join::by_row) {
      std::copy_n(values, width, out + at * width);
    } else {
      for (std::size_t i = 0; i < width; ++i) out[i * area + at] = values[i];
    }
  }
  if (window.join == Join::mean) kernels.scale(1 / static_cast<float>(area), width, out);
}

std::size_t width_under(const model::Window& window, std::size_t width) {
  return window.join == Join::mean ? width : width * window.down.size * window.across.size;
}

class RowMapSweep final : public Sweep {
 public:
  /// It reads and replaces x or a tap's sheet. The first map of a tap reads x.
  struct Route {
    std::optional<std::size_t> from;
    std::optional<std::size_t> to;
  };

  RowMapSweep(Weights& weights, const model::RowMap& map, std::size_t width, Route route)
      : route_(route),
        window_(map.window),
        inputs_(width_under(map.window, width)),
        input_scale_(map.input_scale),
        offsets_(weights.add(map.offsets)),
        scales_(weights.add(map.scales)),
        input_norm_(weights.add(map.input_norm)),
        gate_(weights, map.gate),
        linear_(weights, map.linear),
        output_norm_(weights.add(map.output_norm)),
        activation_(map.activation),
        bounds_(map.bounds) {
    if (linear_.outputs() > 0 && linear_.matrix().columns != inputs_) {
      fail(ErrorKind::invalid_file, "the tensor {} takes {} values, and its tower gives it {}",
           map.linear.weight.name, linear_.matrix().columns, inputs_);
    }
  }

  std::size_t outputs() const { return linear_.outputs() > 0 ? linear_.outputs() : inputs_; }

  std::size_t begin(TowerState& state) const override {
    const model::Grid& source = sheet(state, route_.from).grid();
    const auto fits = [](const model::Slide& slide, int length) {
      return length + slide.pad_before + slide.pad_after >= slide.size;
    };
    if (!fits(window_.down, source.height) || !fits(window_.across, source.width)) {
      fail(ErrorKind::invalid_argument, "it is too small for this projector");
    }
    state.work.reshape(window_.after(source), outputs());
    return state.work.rows().count;
  }

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const Rows out = state.work.rows(first, count);
    const Rows h = linear_.outputs() > 0 ? pass.scratch.take_rows(count, inputs_) : out;
    const Input input(pass, h, [&](std::size_t row) {
      read_window(pass.kernels, window_, sheet(state, route_.from), state.work.grid(), first + row,
                  h[row]);
      prepare(pass.kernels, h[row]);
    });
    const Rows gates = pass.scratch.take_rows(count, gate_.outputs());
    if (gate_.outputs() > 0) gate_.project(pass, input, {gates});
    if (linear_.outputs() > 0) linear_.project(pass, input, {out});
    pass.for_each_row(count, [&](std::size_t row) { finish(pass.kernels, gates[row], out[row]); });
  }

  void end(TowerState& state) const override { std::swap(sheet(state, route_.to), state.work); }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, inputs_) + Input::bytes(rows, inputs_) +
           Rows::bytes(rows, gate_.outputs()) +
           std::max(gate_.scratch_bytes(rows), linear_.scratch_bytes(rows));
  }

  std::size_t row_work(const TowerState& /*state*/) const override {
    constexpr std::size_t kWorkOfValue = 64;  // to gather it, or to activate it
    return kWorkOfValue * (inputs_ + outputs()) + gate_.row_work() + linear_.row_work();
  }

 private:
  template <class State>
  static auto sheet(State& state, std::optional<std::size_t> tap) -> decltype((state.x)) {
    return tap ? state.taps[*tap] : state.x;
  }

  void prepare(const kernels::Kernels& kernels, float* h) const {
    if (input_scale_ != 1) kernels.scale(input_scale_, inputs_, h);
    if (offsets_.values != nullptr) kernels.add_scaled(offsets_.values, -1, inputs_, h);
    if (scales_.values != nullptr) kernels.multiply(h, scales_.values, inputs_, h);
    if (input_norm_) input_norm_.apply(kernels, h, h);
  }

  void finish(const kernels::Kernels& kernels, const float* gate, float* y) const {
    const bool gated = gate_.outputs() > 0;
    if (activation_ && gated) kernels.activate(function_of(*activation_), gate, y, outputs(), y);
    if (output_norm_) output_norm_.apply(kernels, y, y);
    if (activation_ && !gated) {
      kernels.activate(function_of(*activation_), y, nullptr, outputs(), y);
    }
    if (bounds_ != model::Bounds()) clamp_row(bounds_, y, outputs(), y);
  }

  Route route_;
  model::Window window_;
  std::size_t inputs_;
  float input_scale_;
  const Vector& offsets_;
  const Vector& scales_;
  const Normaliser& input_norm_;
  BoundedMatrix gate_;
  BoundedMatrix linear_;
  const Normaliser& output_norm_;
  std::optional<model::Activation> activation_;
  model::Bounds bounds_;
};

/// Returns the width of its result.
std::size_t add_row_map(TowerPlan& plan, const model::RowMap& map, std::size_t width,
                        RowMapSweep::Route route) {
  auto sweep = std::make_unique<RowMapSweep>(plan.weights, map, width, route);
  const std::size_t outputs = sweep->outputs();
  plan.sweeps.push_back(std::move(sweep));
  return outputs;
}

class PositionsSweep final : public Sweep {
 public:
  PositionsSweep(Weights& weights, const model::Positions& positions)
      : table_(weights.add(positions.table)),
        table_rows_(positions.table.rows()),
        terms_(positions.terms) {}

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const model::Grid& grid = state.x.grid();
    const Rows& x = state.x.rows();
    pass.for_each_row(count, [&](std::size_t i) {
      const std::size_t row = first + i;
      for (const model::Positions::Term& term :
           terms_(grid, static_cast<int>(row / grid.width % grid.height),
                  static_cast<int>(row % grid.width))) {
        if (term.row >= table_rows_) {
          fail(ErrorKind::invalid_argument, "it needs more than the projector's {} positions",
               table_rows_);
        }
        pass.kernels.add_scaled(table_.values + term.row * x.width, term.weight, x.width, x[row]);
      }
    });
  }

  std::size_t scratch_bytes(std::size_t /*rows*/) const override { return 0; }
  std::size_t row_work(const TowerState& state) const override { return 64 * state.x.rows().width; }

 private:
  const Vector& table_;
  std::size_t table_rows_;
  decltype(model::Positions::terms) terms_;
};

class TrimSweep final : public Sweep {
 public:
  std::size_t begin(TowerState& state) const override {
    const Rows& x = state.x.rows();
    // The largest chunk, which is only measured, states no count.
    const int all = static_cast<int>(x.count);
    state.x.reshape({.width = state.input.kept > 0 ? std::min(state.input.kept, all) : all},
                    x.width);
    return 0;
  }

  void run(const Pass& /*pass*/, const TowerState& /*state*/, std::size_t /*first*/,
           std::size_t /*count*/) const override {}
  std::size_t scratch_bytes(std::size_t /*rows*/) const override { return 0; }
  std::size_t row_work(const TowerState& /*state*/) const override { return 1; }
};

}  // namespace

void add_stage(TowerPlan& plan, const model::RowMap& map) {
  plan.width = add_row_map(plan, map, plan.width, {});
}

void add_stage(TowerPlan& plan, const model::Tap& tap) {
  RowMapSweep::Route route{.to = plan.taps++};
  std::size_t width = plan.width;
  for (const model::RowMap& map : tap.maps) {
    width = add_row_map(plan, map, width, route);
    route.from = route.to;
  }
}

void add_stage(TowerPlan& plan, const model::Positions& positions) {
  plan.sweeps.push_back(std::make_unique<PositionsSweep>(plan.weights, positions));
}

void add_stage(TowerPlan& plan, const model::Trim& /*trim*/) {
  plan.sweeps.push_back(std::make_unique<TrimSweep>());
}

}  // namespace lockstep::cpu
