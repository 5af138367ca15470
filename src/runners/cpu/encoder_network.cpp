#include "runners/cpu/encoder_network.h"

#include <cstring>

#include "formats/quant.h"

namespace lockstep::cpu {
namespace {

Input normalise_in_place(const Step& step, const Normaliser& norm, Rows x) {
  return {step, x, [&](std::size_t row) { norm.apply(step.kernels, x[row], x[row]); }};
}

// Moves the rows of the inputs' outputs to the front, and returns those.
Rows gather_outputs(std::span<const PlacedInput> inputs, Rows x) {
  x.count = 0;
  for (const auto& [input, first_row] : inputs) {
    const std::size_t from = first_row + input.first_output;
    if (from != x.count) std::memmove(x[x.count], x[from], Rows::bytes(input.outputs, x.width));
    x.count += input.outputs;
  }
  return x;
}

}  // namespace

EncoderNetwork::LayerWeights::LayerWeights(Plan& plan, const model::Blueprint& model,
                                           const model::Layer& layer, const model::Attention& mixer)
    : attention_norm(plan.weights.add(layer.mixer.input_norm)),
      query(plan.weights.add(mixer.query)),
      key(plan.weights.add(mixer.key)),
      value(plan.weights.add(mixer.value)),
      attention(mixer, plan.options.context_length),
      output(plan.weights.add(mixer.output)),
      feed_forward_norm(plan.weights.add(layer.feed_forward.input_norm)),
      feed_forward(make_body(plan, model, std::get<model::FeedForward>(layer.feed_forward.body))) {}

EncoderNetwork::EncoderNetwork(Plan& plan, const model::Blueprint& model)
    : width_(model.width),
      max_rows_(std::max(plan.options.max_step_tokens, plan.options.context_length)),
      threads_(plan.threads),
      slab_rows_(std::min(max_rows_, threads_ * Input::kMaxGroupRows)),
      tokens_(model.token_embedding),
      positions_(plan.weights.add(model.position_embedding)),
      types_(plan.weights.add(model.type_embedding)),
      type_count_(model.type_embedding ? model.type_embedding.rows() : 0) {
  layers_.reserve(model.layers.size());
  for (const model::Layer& layer : model.layers) {
    layers_.emplace_back(plan, model, layer, std::get<model::Attention>(layer.mixer.body));
  }
  final_norm_ = &plan.weights.add(model.final_norm);
}

std::size_t EncoderNetwork::scratch_bytes() const {
  std::size_t largest = 0;
  for (const LayerWeights& layer : layers_) {
    largest = std::max(
        {largest, layer.attention.scratch_bytes(threads_),
         2 * Input::bytes(slab_rows_, width_) + layer.feed_forward->scratch_bytes(slab_rows_)});
  }
  return 4 * Rows::bytes(max_rows_, width_) + largest;
}

// Calls `visit(first, count)` for slabs of about equal size.
template <class Visit>
void EncoderNetwork::for_each_slab(const Step& step, std::size_t rows, const Visit& visit) const {
  const std::size_t even = kernels::divide_up(rows, kernels::divide_up(rows, slab_rows_));
  const std::size_t size = std::min(slab_rows_, kernels::round_up(even, 8));
  for (std::size_t first = 0; first < rows; first += size) {
    const Scratch::Scope scope(step.scratch);
    visit(first, std::min(size, rows - first));
  }
}

Rows EncoderNetwork::forward(const Step& step, std::span<const PlacedInput> inputs) const {
  const Scratch::Scope scope(step.scratch);
  const std::size_t rows = inputs.back().first_row + inputs.back().input.tokens.size();
  const auto take = [&] { return step.scratch.take_rows(rows, width_); };
  Rows x = take();
  const Projected projected{take(), take(), take()};
  embed(step, inputs, x, projected.keys);

  const LayerWeights* previous = nullptr;
  for (const LayerWeights& layer : layers_) {
    for_each_slab(step, rows, [&](std::size_t first, std::size_t count) {
      const Rows slab = x.rows(first, count);
      const Rows queries = projected.queries.rows(first, count);
      if (previous != nullptr) finish_layer(step, *previous, queries, slab);
      project(step, normalise_in_place(step, layer.attention_norm, slab),
              {{layer.query, {queries}},
               {layer.key, {projected.keys.rows(first, count)}},
               {layer.value, {projected.values.rows(first, count)}}});
    });
    layer.attention.attend(step, inputs, projected, &layer == &layers_.back());
    previous = &layer;
  }

  // Nothing reads the other rows of the last layer, which saves a reranker most of that layer.
  const Rows heads = gather_outputs(inputs, projected.queries);
  x = gather_outputs(inputs, x);
  for_each_slab(step, x.count, [&](std::size_t first, std::size_t count) {
    const Rows slab = x.rows(first, count);
    finish_layer(step, layers_.back(), heads.rows(first, count), slab);
    step.for_each_row(
        count, [&](std::size_t row) { final_norm_->apply(step.kernels, slab[row], slab[row]); });
  });
  return x;
}

// `spare` has room for each token's row as the file holds it.
void EncoderNetwork::embed(const Step& step, std::span<const PlacedInput> inputs, Rows x,
                           Rows spare) const {
  step.for_each_row(x.count, [&](std::size_t row) {
    const auto& [input, first_row] =
        *std::prev(std::ranges::upper_bound(inputs, row, {}, &PlacedInput::first_row));
    const std::size_t position = row - first_row;
    auto* blocks = reinterpret_cast<std::byte*>(spare[row]);
    tokens_.read(input.tokens[position], 1, blocks);
    formats::dequantise(tokens_.type, blocks, {x[row], width_});
    if (type_count_ > 0) {
      const bool second = type_count_ > 1 && input.second_text > 0 && position >= input.second_text;
      step.kernels.add_scaled(types_.values + (second ? width_ : 0), 1, width_, x[row]);
    }
    step.kernels.add_scaled(positions_.values + position * width_, 1, width_, x[row]);
  });
}

// All that follows a layer's attention.
void EncoderNetwork::finish_layer(const Step& step, const LayerWeights& layer, Rows heads, Rows x) {
  const Scratch::Scope scope(step.scratch);
  const Target sum{.rows = x, .accumulate = true};
  project(step, Input(step, heads), {{layer.output, sum}});
  layer.feed_forward->run(step, normalise_in_place(step, layer.feed_forward_norm, x), sum);
}

}  // namespace lockstep::cpu
