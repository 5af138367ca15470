#include "runners/cpu/blocks/feed_forward.h"

#include "runners/cpu/blocks/body.h"

namespace lockstep::cpu {
namespace {

kernels::Function function_of(model::Activation activation) {
  if (activation == model::Activation::silu) return kernels::Function::silu;
  return activation == model::Activation::gelu ? kernels::Function::gelu
                                               : kernels::Function::gelu_tanh;
}

class FeedForwardBody final : public Body {
 public:
  FeedForwardBody(Plan& plan, const model::FeedForward& network) : weights_(plan, network) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, weights_.up.rows) + Input::bytes(rows, weights_.up.rows);
  }

  void run(const Step& step, const Input& input, Target target) const override {
    const Rows hidden = step.scratch.take_rows(input.rows().count, weights_.up.rows);
    project_activated(step, input, weights_.function, weights_.gate, weights_.up, hidden);
    project(step, Input(step, hidden), {{weights_.down, target}});
  }

 private:
  FeedForwardWeights weights_;
};

}  // namespace

FeedForwardWeights::FeedForwardWeights(Plan& plan, const model::FeedForward& network)
    : function(function_of(network.activation)),
      gate(plan.weights.add(network.gate)),
      up(plan.weights.add(network.up)),
      down(plan.weights.add(network.down)) {
  plan.depends_on(function);
}

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint&,
                                const model::FeedForward& network) {
  return std::make_unique<FeedForwardBody>(plan, network);
}

}  // namespace lockstep::cpu
