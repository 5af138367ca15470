#include "model/native/network.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace lockstep::model {
namespace {

std::vector<Residual> make_blocks(Plan& plan, const Blueprint& model) {
  std::vector<Residual> blocks;
  for (const Layer& layer : model.layers) {
    blocks.emplace_back(plan, model, layer.mixer);
    blocks.emplace_back(plan, model, layer.feed_forward);
  }
  return blocks;
}

// Moves the rows that return logits to the front, and returns those.
Rows keep_outputs(const Step& step, Rows x) {
  x.count = 0;
  for (const FeedRows& feed : step.feeds) {
    const std::size_t outputs = feed.feed->outputs;
    std::memmove(x[x.count], x[feed.first_row + feed.count() - outputs],
                 outputs * x.stride * sizeof(float));
    x.count += outputs;
  }
  return x;
}

}  // namespace

Residual::Residual(Plan& plan, const Blueprint& model, const Block& block)
    : width_(model.width),
      input_norm_(&plan.weights.add(block.input_norm)),
      body_(std::visit([&](const auto& body) { return make_body(plan, model, body); }, block.body)),
      output_norm_(&plan.weights.add(block.output_norm)) {}

std::size_t Residual::scratch_bytes(std::size_t rows) const {
  return (*output_norm_ ? 2 : 1) * Rows::bytes(rows, width_) + Input::bytes(rows, width_) +
         body_->scratch_bytes(rows);
}

void Residual::add_to(const Step& step, Rows x) const {
  const Scratch::Scope scope(step.scratch);
  const Rows normalised = step.scratch.take_rows(x.count, width_);
  const Input input(step, normalised, [&](std::size_t row) {
    input_norm_->apply(step.kernels, x[row], normalised[row]);
  });
  if (!*output_norm_) return body_->run(step, input, {.rows = x, .accumulate = true});

  const Rows result = step.scratch.take_rows(x.count, width_);
  body_->run(step, input, {result});
  step.for_each_row(x.count, [&](std::size_t row) {
    output_norm_->apply(step.kernels, result[row], result[row]);
    step.kernels.add_scaled(result[row], 1, width_, x[row]);
  });
}

Network::Network(Plan& plan, const Blueprint& model)
    : width_(model.width),
      embedding_(plan, model),
      blocks_(make_blocks(plan, model)),
      final_norm_(plan.weights.add(model.final_norm)),
      head_(plan.weights.add(model.head)) {}

std::size_t Network::scratch_bytes(std::size_t rows, std::size_t outputs) const {
  std::size_t largest = Rows::bytes(outputs, width_) + Input::bytes(outputs, width_) +
                        Rows::bytes(outputs, head_.rows);
  for (const Residual& block : blocks_) largest = std::max(largest, block.scratch_bytes(rows));
  return Scratch::bytes<Token>(rows) + Scratch::bytes<int>(rows) + Rows::bytes(rows, width_) +
         embedding_.scratch_bytes(rows) + largest;
}

StepOutput Network::forward(Step step) const {
  const Scratch::Scope scope(step.scratch);
  const std::size_t rows = step.feeds.back().first_row + step.feeds.back().count();
  const std::span<Token> tokens = step.scratch.take<Token>(rows);
  const std::span<int> positions = step.scratch.take<int>(rows);
  for (const FeedRows& feed : step.feeds) {
    std::copy(feed.feed->tokens.begin(), feed.feed->tokens.end(), &tokens[feed.first_row]);
    int* first = &positions[feed.first_row];
    std::iota(first, first + feed.count(), feed.sequence->length());
  }
  step.positions = positions;
  step.turns = embedding_.turns(step);

  Rows x = step.scratch.take_rows(rows, width_);
  embedding_.embed(step, tokens, x);
  for (std::size_t i = 0; i + 1 < blocks_.size(); ++i) blocks_[i].add_to(step, x);
  // No state depends on what follows the last mixer.
  x = keep_outputs(step, x);
  if (x.count == 0) return {.vocabulary_size = head_.rows, .width = width_};
  blocks_.back().add_to(step, x);
  return read_out(step, x);
}

StepOutput Network::read_out(const Step& step, Rows x) const {
  const Rows hidden{step.scratch.take<float>(x.count * width_).data(), x.count, width_, width_};
  const Input input(step, hidden,
                    [&](std::size_t row) { final_norm_.apply(step.kernels, x[row], hidden[row]); });
  const Rows logits = step.scratch.take_rows(x.count, head_.rows);
  project(step, input, {{head_, {logits}}});
  return {.all_logits = {logits.data, x.count * logits.stride},
          .all_hidden = {hidden.data, x.count * width_},
          .stride = logits.stride,
          .vocabulary_size = head_.rows,
          .width = width_};
}

}  // namespace lockstep::model
