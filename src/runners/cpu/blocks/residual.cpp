#include "runners/cpu/blocks/residual.h"

namespace lockstep::cpu {

Residual::Residual(Plan& plan, const model::Blueprint& model, const model::Block& block)
    : width_(model.width),
      input_norm_(&plan.weights.add(block.input_norm)),
      body_(std::visit([&](const auto& body) { return make_body(plan, model, body); }, block.body)),
      output_norm_(&plan.weights.add(block.output_norm)) {}

std::size_t Residual::scratch_bytes(std::size_t rows) const {
  return (*output_norm_ ? 2 : 1) * Rows::bytes(rows, width_) + Input::bytes(rows, width_) +
         body_->scratch_bytes(rows);
}

Input Residual::normalise(const Step& step, Rows x) const {
  const Rows normalised = step.scratch.take_rows(x.count, width_);
  return {step, normalised,
          [&](std::size_t row) { input_norm_->apply(step.kernels, x[row], normalised[row]); }};
}

void Residual::remember(const Step& step, Rows x) const {
  const Scratch::Scope scope(step.scratch);
  body_->run(step, normalise(step, x), {});
}

void Residual::add_to(const Step& step, Rows x) const {
  const Scratch::Scope scope(step.scratch);
  const Input input = normalise(step, x);
  if (!*output_norm_) return body_->run(step, input, {.rows = x, .accumulate = true});

  const Rows result = step.scratch.take_rows(x.count, width_);
  body_->run(step, input, {result});
  step.for_each_row(x.count, [&](std::size_t row) {
    output_norm_->apply(step.kernels, result[row], result[row]);
    step.kernels.add_scaled(result[row], 1, width_, x[row]);
  });
}

}  // namespace lockstep::cpu
