#include "model/native/body.h"

namespace lockstep::model {
namespace {

class FeedForwardBody final : public Body {
 public:
  FeedForwardBody(Plan& plan, const FeedForward& network)
      : function_(network.activation == Activation::silu ? kernels::Function::silu
                                                         : kernels::Function::gelu_tanh),
        gate_(plan.weights.add(network.gate)),
        up_(plan.weights.add(network.up)),
        down_(plan.weights.add(network.down)) {
    plan.depends_on(function_);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, up_.rows) + Input::bytes(rows, up_.rows);
  }

  void run(const Step& step, const Input& input, Target target) const override {
    const Rows hidden = step.scratch.take_rows(input.rows().count, up_.rows);
    project_activated(step, input, function_, gate_, up_, hidden);
    project(step, Input(step, hidden), {{down_, target}});
  }

 private:
  kernels::Function function_;
  const Matrix& gate_;
  const Matrix& up_;
  const Matrix& down_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const Blueprint&, const FeedForward& network) {
  return std::make_unique<FeedForwardBody>(plan, network);
}

}  // namespace lockstep::model
