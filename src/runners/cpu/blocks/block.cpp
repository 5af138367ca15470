#include "runners/cpu/blocks/block.h"

#include <algorithm>
#include <variant>

#include "runners/cpu/experts/expert_cache.h"

namespace lockstep::cpu {
namespace {

std::optional<RowConvolution> make_output_convolution(Plan& plan, const formats::Tensor& kernel) {
  constexpr std::size_t kUnitChannels = 128;
  if (!kernel) return std::nullopt;
  return RowConvolution(plan, kernel, kUnitChannels);
}

}  // namespace

Residual::Residual(Plan& plan, const model::Blueprint& model, const model::Block& block)
    : width_(model.width),
      saved_stream_(block.saves_stream ? ++plan.saved_streams : 0),
      stream_input_(plan, block.input, width_),
      input_norm_(&plan.weights.add(block.input_norm)),
      body_(std::visit([&](const auto& body) { return make_body(plan, model, body); }, block.body)),
      output_convolution_(make_output_convolution(plan, block.output_kernel)),
      output_norm_(&plan.weights.add_to_slot(block.output_norm)),
      reads_in_place_(block.norm_position == model::NormPosition::post || !*input_norm_),
      output_scale_(block.output_scale),
      sum_scale_(block.sum_scale),
      is_plain_sum_(!output_convolution_ && !*output_norm_ && output_scale_ == 1 &&
                    sum_scale_ == 1),
      mixes_positions_(block.mixes_positions()),
      writes_state_(block.writes_state()) {
  plan.depends_on_if(block.saves_stream, "saves_stream");
  plan.depends_on_if(reads_in_place_, "norm_position");
  plan.depends_on_if(output_scale_ != 1 || sum_scale_ != 1, "scales", output_scale_, sum_scale_);
}

std::size_t Residual::scratch_bytes(std::size_t rows) const {
  const std::size_t convolution =
      output_convolution_ ? Rows::bytes(rows, width_) + output_convolution_->scratch_bytes() : 0;
  const bool copies_input = !reads_in_place_ || body_->stored_group().has_value();
  return stream_input_.scratch_bytes(rows) + convolution +
         (int{copies_input} + int{!is_plain_sum_}) * Rows::bytes(rows, width_) +
         Input::bytes(rows, width_) + body_->scratch_bytes(rows);
}

void Residual::add_to(const Pass& pass, Rows x) const {
  const Scratch::Scope scope(pass.scratch);
  const Input input = read(pass, x);
  write(pass, x, [&](Target target) { body_->run(pass, input, target); });
}

// A block changes x by only a part of its size, so a router ranks it much as it will rank its own.
void Residual::expect_experts(const Pass& pass, Rows x) const {
  if (pass.experts->holds_all_of(*body_->stored_group())) return;
  const Scratch::Scope scope(pass.scratch);
  const Rows copy = pass.scratch.take_rows(x.count, width_);
  const Input input(pass, copy, [&](std::size_t row) {
    if (*input_norm_) return input_norm_->apply(pass.kernels, x[row], copy[row]);
    std::copy_n(x[row], width_, copy[row]);
  });
  body_->expect_experts(pass, input);
}

Input Residual::read(const Pass& pass, Rows x) const {
  if (saved_stream_ > 0) save_stream(pass, x, saved_stream_);
  if (stream_input_) return stream_input_.read(pass, x, *input_norm_);
  if (!*input_norm_) return {pass, x};
  const Rows normalised = reads_in_place_ ? x : pass.scratch.take_rows(x.count, width_);
  return {pass, normalised,
          [&](std::size_t row) { input_norm_->apply(pass.kernels, x[row], normalised[row]); }};
}

// The order is: the convolution, the norm, x = fma(result, output_scale, x), and x *= sum_scale.
void Residual::add_result(const Pass& pass, Rows result, Rows x) const {
  if (output_convolution_) {
    const Rows convolved = pass.scratch.take_rows(x.count, width_);
    output_convolution_->run(pass, result, convolved);
    result = convolved;
  }
  pass.for_each_row(x.count, [&](std::size_t row) {
    if (*output_norm_) output_norm_->apply(pass.kernels, result[row], result[row]);
    pass.kernels.add_scaled(result[row], output_scale_, width_, x[row]);
    if (sum_scale_ != 1) pass.kernels.scale(sum_scale_, width_, x[row]);
  });
}

}  // namespace lockstep::cpu
