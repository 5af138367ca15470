#include "runners/cpu/towers/tower_network.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/error.h"

namespace lockstep::cpu {
namespace {

constexpr std::size_t kSlabUnit = Input::kMaxGroupRows;

/// Fills x from the chunk's input.
class InputSweep final : public Sweep {
 public:
  explicit InputSweep(std::size_t width) : width_(width) {}

  std::size_t begin(TowerState& state) const override {
    state.x.reshape(state.input.grid, width_);
    return state.x.rows().count;
  }

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    pass.for_each_row(count, [&](std::size_t row) {
      state.input.read(first + row, state.x.rows()[first + row]);
    });
  }

  std::size_t scratch_bytes(std::size_t /*rows*/) const override { return 0; }
  std::size_t row_work(const TowerState& /*state*/) const override { return 64 * width_; }

 private:
  std::size_t width_;
};

std::size_t result_width(const TowerState& state) {
  std::size_t width = state.x.rows().width;
  for (const Sheet& tap : state.taps) width += tap.rows().width;
  return width;
}

}  // namespace

TowerNetwork::TowerNetwork(const model::Tower& tower, Weights& weights, int threads)
    : slab_rows_(kSlabUnit * std::clamp(threads, 4, 16)) {
  TowerPlan plan{.tower = tower, .weights = weights};
  plan.threads = threads;
  plan.width = tower.input_width;
  plan.sweeps.push_back(std::make_unique<InputSweep>(plan.width));
  for (const model::Stage& stage : tower.stages) {
    std::visit([&](const auto& one) { add_stage(plan, one); }, stage);
  }
  taps_ = plan.taps;
  sweeps_ = std::move(plan.sweeps);
  for (const std::unique_ptr<Sweep>& sweep : sweeps_) {
    scratch_bytes_ = std::max(scratch_bytes_, sweep->scratch_bytes(slab_rows_));
  }
}

TowerState TowerNetwork::start(model::TowerInput input) const {
  TowerState state;
  state.input = std::move(input);
  state.taps.resize(taps_);
  return state;
}

TowerNetwork::Measures TowerNetwork::measure(const model::TowerInput& input) const {
  TowerState state = start({.grid = input.grid, .kept = input.kept});
  for (const std::unique_ptr<Sweep>& sweep : sweeps_) {
    sweep->begin(state);
    sweep->end(state);
  }
  Measures measures{.grid = state.x.grid(), .width = result_width(state)};
  measures.bytes = scratch_bytes_ + state.x.bytes() + state.work.bytes() + state.pages.bytes() +
                   measures.grid.rows() * measures.width * sizeof(float);
  for (const Sheet& tap : state.taps) {
    if (tap.rows().count != measures.grid.rows()) {
      fail(ErrorKind::invalid_file, "a tower's deepstack rows do not match its last ones");
    }
    measures.bytes += tap.bytes();
  }
  return measures;
}

TowerRun::TowerRun(const TowerNetwork& network, model::TowerInput input)
    : network_(network),
      state_(network.start(std::move(input))),
      scratch_(network.scratch_bytes_) {}

std::optional<std::vector<float>> TowerRun::advance(const kernels::Kernels& kernels,
                                                    ThreadPool& pool, std::size_t work) {
  const ThreadPool::Lease lease(pool);
  const Pass pass{.kernels = kernels, .pool = pool, .scratch = scratch_};
  std::size_t done = 0;
  do {
    const Sweep& sweep = *network_.sweeps_[sweep_];
    if (row_ == 0) {
      rows_ = sweep.begin(state_);
      for (Sheet* sheet : {&state_.x, &state_.work, &state_.pages}) sheet->allocate();
    }
    const std::size_t row_work = sweep.row_work(state_);
    const std::size_t slab =
        std::clamp(work / row_work / kSlabUnit * kSlabUnit, kSlabUnit, network_.slab_rows_);
    const std::size_t count = std::min(slab, rows_ - row_);
    if (count > 0) {
      const Scratch::Scope scope(scratch_);
      sweep.run(pass, state_, row_, count);
    }
    done += count * row_work;
    row_ += count;
    if (row_ < rows_) continue;
    sweep.end(state_);
    row_ = 0;
    if (++sweep_ == network_.sweeps_.size()) return result();
  } while (done < work);
  return std::nullopt;
}

std::vector<float> TowerRun::result() const {
  std::vector<float> values;
  values.reserve(state_.x.rows().count * result_width(state_));
  for (std::size_t row = 0; row < state_.x.rows().count; ++row) {
    const auto append = [&](const Rows& rows) {
      values.insert(values.end(), rows[row], rows[row] + rows.width);
    };
    append(state_.x.rows());
    for (const Sheet& tap : state_.taps) append(tap.rows());
  }
  return values;
}

}  // namespace lockstep::cpu
