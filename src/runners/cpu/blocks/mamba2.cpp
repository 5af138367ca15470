// Executes a model::Mamba2.

#include <algorithm>
#include <memory>

#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/recurrence.h"

namespace lockstep::cpu {
namespace {

// Many heads read the same keys and queries, so the layer is two recurrences, one after the other:
//
// 1. `shared_` convolves the keys and queries. A unit is a run of their channels.
// 2. `scan_` convolves the values and updates the matrices. A unit is a head. Its state is its
//    matrix, and then the convolution's history for its values.
//
// A token's row holds these parts, of which the first two are padded to whole panels:
//
//   convolved keys and queries | steps | values | keys and queries
//
// The last part is the record of `shared_`, and all that comes before it is the record of `scan_`.
class Mamba2Body final : public Body {
 public:
  Mamba2Body(Plan& plan, const model::Mamba2& layer)
      : threads_(plan.threads),
        heads_(layer.heads),
        head_size_(layer.head_size),
        padded_head_size_(kernels::round_up(head_size_, kernels::kScanStrip)),
        groups_(layer.groups),
        state_size_(layer.state_size),
        shared_channels_(2 * groups_ * state_size_),
        gate_(plan.weights.add(layer.gate)),
        input_(plan.weights.add(layer.input)),
        step_(plan.weights.add(layer.step)),
        output_(plan.weights.add(layer.output)),
        decay_rates_(plan.weights.add(layer.decay_rate)),
        skips_(plan.weights.add(layer.skip)),
        norm_(plan.weights.add(layer.norm)),
        steps_at_(kernels::round_up(shared_channels_, kernels::kPanelRows)),
        values_at_(steps_at_ + step_.panels() * kernels::kPanelRows),
        convolution_(plan, layer.kernel, layer.kernel_bias),
        shared_(plan, StateOwner::layers,
                {.units = kernels::divide_up(shared_channels_, kUnitChannels),
                 .unit_floats = convolution_.history_floats(kUnitChannels),
                 .record_floats = shared_channels_}),
        scan_(plan, StateOwner::layers,
              {.units = heads_,
               .unit_floats = matrix_floats() + convolution_.history_floats(head_size_),
               .record_floats = values_at_ + inner_size()}) {
    plan.depends_on(head_size_, groups_, state_size_);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, values_at_ + input_.rows) + Rows::bytes(rows, inner_size()) +
           Rows::bytes(threads_ * Recurrence::kMaxTokens, spare_width()) +
           Input::bytes(rows, inner_size()) + shared_.scratch_bytes() + scan_.scratch_bytes();
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const Rows records = pass.scratch.take_rows(input.rows().count, values_at_ + input_.rows);
    const Rows gates = pass.scratch.take_rows(records.count, inner_size());
    const Rows spares = pass.scratch.take_rows(threads_ * Recurrence::kMaxTokens, spare_width());
    const auto spare_for = [&](const Recurrence::Task& task) {
      return spares.rows(task.thread * Recurrence::kMaxTokens, task.records.size());
    };
    project(pass, input,
            {{gate_, {gates}},
             {input_, {records.columns(values_at_, input_.rows)}},
             {step_, {records.columns(steps_at_, heads_)}}});
    shared_.run(pass, records.columns(values_at_ + inner_size(), shared_channels_),
                [&](const Recurrence::Task& task) {
                  convolve_shared(pass, task, spare_for(task), records);
                });
    scan_.run(pass, records,
              [&](const Recurrence::Task& task) { scan(pass, task, spare_for(task), gates); });
    const Input results(pass, gates, [&](std::size_t row) { normalise(pass, gates[row]); });
    project(pass, results, {{output_, target}});
  }

 private:
  static constexpr std::size_t kUnitChannels = 64;
  static_assert(Recurrence::kMaxTokens <= kernels::kMaxScanTokens);

  std::size_t inner_size() const { return heads_ * head_size_; }
  std::size_t matrix_floats() const { return state_size_ * padded_head_size_; }
  std::size_t spare_width() const { return std::max(padded_head_size_, kUnitChannels); }

  // A token of an earlier step only joins the history, since `scan_` has kept its result.
  void convolve_shared(const Pass& pass, const Recurrence::Task& task, Rows spare,
                       Rows records) const {
    const std::size_t first = task.unit * kUnitChannels;
    const std::size_t count = std::min(kUnitChannels, shared_channels_ - first);
    const Rows out = task.first_row
                         ? records.rows(*task.first_row, spare.count).columns(first, count)
                         : spare.columns(0, count);
    convolution_.apply_with_silu(pass, task.records, first, inner_size() + first, task.state, out);
  }

  // The gated results replace the gates.
  void scan(const Pass& pass, const Recurrence::Task& task, Rows spare, Rows gates) const {
    const std::size_t head = task.unit;
    const std::size_t first = head * head_size_;
    const std::size_t group = head / (heads_ / groups_);
    const Rows values = spare.columns(0, head_size_);
    convolution_.apply_with_silu(pass, task.records, values_at_ + first, first,
                                 task.state + matrix_floats(), values);
    kernels::ScanToken tokens[Recurrence::kMaxTokens];
    for (std::size_t i = 0; i < values.count; ++i) {
      std::fill(values[i] + head_size_, values[i] + padded_head_size_, 0.0F);
      tokens[i] = {.query = task.records[i] + (groups_ + group) * state_size_,
                   .key = task.records[i] + group * state_size_,
                   .value = values[i],
                   .step = task.records[i][steps_at_ + head]};
    }
    pass.kernels.selective_scan(tokens, values.count,
                                {.key_size = state_size_,
                                 .value_size = head_size_,
                                 .decay_rate = decay_rates_.values[head],
                                 .skip = skips_.values[head]},
                                task.state);
    for (std::size_t i = 0; task.first_row && i < values.count; ++i) {
      float* gate = gates[*task.first_row + i] + first;
      pass.kernels.activate(kernels::Function::silu, gate, values[i], head_size_, gate);
    }
  }

  // Each group has its own mean square, and its own row of the norm's weight.
  void normalise(const Pass& pass, float* row) const {
    for (std::size_t first = 0; first < inner_size(); first += norm_.width) {
      pass.kernels.normalise(row + first, norm_.width, false, norm_.epsilon,
                             norm_.weight.values + first, nullptr, row + first);
    }
  }

  std::size_t threads_;
  std::size_t heads_;
  std::size_t head_size_;
  std::size_t padded_head_size_;
  std::size_t groups_;
  std::size_t state_size_;
  std::size_t shared_channels_;  // the keys and the queries
  const Matrix& gate_;
  const Matrix& input_;
  const Matrix& step_;
  const Matrix& output_;
  const Vector& decay_rates_;
  const Vector& skips_;
  const Normaliser& norm_;
  std::size_t steps_at_;  // in a token's row
  std::size_t values_at_;
  Convolution convolution_;
  Recurrence shared_;
  Recurrence scan_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint&, const model::Mamba2& layer) {
  return std::make_unique<Mamba2Body>(plan, layer);
}

}  // namespace lockstep::cpu
