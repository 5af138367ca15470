#include "runners/cpu/encoder.h"

#include <utility>

#include "base/float_mode.h"
#include "runners/cpu/encoder_network.h"

namespace lockstep::cpu {

struct Encoder::Parts {
  Parts(const model::Blueprint& blueprint, const NativeOptions& options,
        std::shared_ptr<ThreadPool> threads)
      : kernels(kernels::find_kernels(options.isa)),
        pool(std::move(threads)),
        plan{.options = options, .threads = pool->size()},
        network(plan, blueprint),
        scratch(network.scratch_bytes()) {}

  const kernels::Kernels& kernels;
  std::shared_ptr<ThreadPool> pool;
  Plan plan;
  EncoderNetwork network;
  Scratch scratch;
  std::vector<PlacedInput> inputs;
};

Encoder::Encoder(const model::Blueprint& blueprint, const NativeOptions& options,
                 std::shared_ptr<ThreadPool> pool)
    : parts_(std::make_unique<Parts>(blueprint, options, std::move(pool))) {
  const FloatMode mode;
  Plan& plan = parts_->plan;
  plan.weights.load(parts_->kernels, *parts_->pool,
                    std::exchange(plan.options.on_progress, nullptr));
}

Encoder::~Encoder() = default;

NativeFootprint Encoder::footprint(const model::Blueprint& blueprint,
                                   const NativeOptions& options) {
  Plan plan{.options = options};
  const EncoderNetwork network(plan, blueprint);
  return {.weights = plan.weights.bytes(), .scratch = network.scratch_bytes()};
}

HiddenStates Encoder::encode(std::span<const EncoderInput> inputs) {
  if (inputs.empty()) return {};
  const FloatMode mode;
  parts_->inputs.clear();
  std::size_t rows = 0;
  for (const EncoderInput& input : inputs) {
    parts_->inputs.push_back({input, rows});
    rows += input.tokens.size();
  }
  const Rows states = parts_->network.forward(
      {.kernels = parts_->kernels, .pool = *parts_->pool, .scratch = parts_->scratch},
      parts_->inputs);
  return {states.data, states.stride};
}

}  // namespace lockstep::cpu
