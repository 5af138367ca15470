// Executes a model::ShortConvolution.

#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/recurrence.h"

namespace lockstep::cpu {
namespace {

class ShortConvolutionBody final : public Body {
 public:
  ShortConvolutionBody(Plan& plan, const model::ShortConvolution& layer)
      : input_(plan.weights.add(layer.input)),
        output_(plan.weights.add(layer.output)),
        width_(output_.columns),
        convolution_(plan, layer.kernel),
        recurrence_(plan, StateOwner::layers,
                    {.units = kernels::divide_up(width_, kUnitChannels),
                     .unit_floats = convolution_.history_floats(kUnitChannels),
                     .record_floats = input_.rows}) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, input_.rows) + Rows::bytes(rows, width_) + Input::bytes(rows, width_) +
           recurrence_.scratch_bytes();
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const Rows records = pass.scratch.take_rows(input.rows().count, input_.rows);
    const Rows results = pass.scratch.take_rows(records.count, width_);
    project(pass, input, {{input_, {records}}});
    recurrence_.run(pass, records,
                    [&](const Recurrence::Task& task) { advance(pass, task, results); });
    project(pass, Input(pass, results), {{output_, target}});
  }

 private:
  static constexpr std::size_t kUnitChannels = 128;

  void advance(const Pass& pass, const Recurrence::Task& task, Rows results) const {
    const std::size_t first = task.unit * kUnitChannels;
    const std::size_t count = std::min(kUnitChannels, width_ - first);
    for (std::size_t i = 0; i < task.records.size(); ++i) {
      const float* thirds = task.records[i] + first;
      float mixed[kUnitChannels];
      pass.kernels.multiply(thirds, thirds + 2 * width_, count, mixed);
      convolution_.apply(pass, first, count, mixed, task.state, mixed);
      if (!task.first_row) continue;
      pass.kernels.multiply(mixed, thirds + width_, count, results[*task.first_row + i] + first);
    }
  }

  const Matrix& input_;
  const Matrix& output_;
  std::size_t width_;
  Convolution convolution_;
  Recurrence recurrence_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint&,
                                const model::ShortConvolution& layer) {
  return std::make_unique<ShortConvolutionBody>(plan, layer);
}

}  // namespace lockstep::cpu
