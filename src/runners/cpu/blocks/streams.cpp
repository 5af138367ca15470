#include "runners/cpu/blocks/streams.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/error.h"

namespace lockstep::cpu {
namespace {

// The factor that gives a stream a root mean square of 1.
float inverse_rms(const kernels::Kernels& kernels, const float* stream, std::size_t width) {
  const float mean_square = kernels.dot(stream, stream, width) / static_cast<float>(width);
  return 1 / std::sqrt(mean_square + model::kStreamEpsilon);
}

void copy_normalised(const kernels::Kernels& kernels, const float* stream, std::size_t width,
                     float* out) {
  std::copy_n(stream, width, out);
  kernels.scale(inverse_rms(kernels, stream, width), width, out);
}

}  // namespace

void save_stream(const Pass& pass, Rows x, std::size_t number) {
  pass.for_each_row(x.count, [&](std::size_t row) {
    std::copy_n(x[row], x.width, x[row] + number * x.width);
    std::fill_n(x[row], x.width, 0.0F);
  });
}

StreamMixer::StreamMixer(Plan& plan, const model::StreamMix& mix, std::size_t width)
    : query_(plan.weights.add(mix.query)), streams_(mix.streams), width_(width) {
  if (std::ssize(streams_) > (mix.query ? model::kMaxStreams : 1)) {
    fail(ErrorKind::invalid_file, "a block mixes {} streams; expected {} at most", streams_.size(),
         mix.query ? model::kMaxStreams : 1);
  }
  for (const int stream : streams_) {
    if (stream < 0 || stream > plan.saved_streams) {
      fail(ErrorKind::invalid_file, "a block reads stream {} before it is saved", stream);
    }
    plan.depends_on_if(true, "stream", stream);
  }
}

// No stream is normalised in memory. Its factor goes into its score and its weight instead, and the
// weighted streams are added up in the order of the list.
void StreamMixer::apply(const kernels::Kernels& kernels, const float* row, float* out) const {
  const auto stream = [&](std::size_t i) { return row + streams_[i] * width_; };
  if (query_.values == nullptr) {
    std::copy_n(stream(0), width_, out);
    return;
  }
  const std::size_t count = streams_.size();
  const float scale = 1 / std::sqrt(static_cast<float>(width_));
  float factors[model::kMaxStreams];
  float weights[model::kMaxStreams] = {};
  for (std::size_t i = 0; i < count; ++i) {
    factors[i] = inverse_rms(kernels, stream(i), width_);
    weights[i] = kernels.dot(stream(i), query_.values, width_) * factors[i] * scale;
  }
  const float total = kernels.exp_sum(weights, count, kernels.max_value(weights, count), weights);
  std::fill_n(out, width_, 0.0F);
  for (std::size_t i = 0; i < count; ++i) {
    kernels.add_scaled(stream(i), weights[i] / total * factors[i], width_, out);
  }
}

StreamReader::StreamReader(Plan& plan, const model::StreamInput& input, std::size_t width)
    : own_(plan, input.own, width),
      message_(plan, input.message, width),
      bottleneck_(plan.weights.add(input.bottleneck)),
      gain_(plan.weights.add(input.gain)),
      forget_(plan.weights.add(input.forget)),
      width_(width) {}

std::size_t StreamReader::scratch_bytes(std::size_t rows) const {
  const auto input_bytes = [&](std::size_t width) {
    return Rows::bytes(rows, width) + Input::bytes(rows, width);
  };
  if (!message_) return own_ ? input_bytes(width_) : 0;
  return input_bytes(width_) + input_bytes(2 * width_) + input_bytes(bottleneck_.rows) +
         3 * Rows::bytes(rows, width_);
}

Input StreamReader::read(const Pass& pass, Rows x, const Normaliser& norm) const {
  const kernels::Kernels& kernels = pass.kernels;
  const auto take = [&](std::size_t width) { return pass.scratch.take_rows(x.count, width); };
  const Rows own = take(width_);
  const Input result(pass, own, Input::Unfilled{});
  const auto finish = [&](std::size_t row) {
    if (norm) norm.apply(kernels, own[row], own[row]);
    result.quantise(row);
  };
  if (!message_) {
    pass.for_each_row(x.count, [&](std::size_t row) {
      own_.apply(kernels, x[row], own[row]);
      finish(row);
    });
    return result;
  }

  const Scratch::Scope scope(pass.scratch);
  const Rows message = take(width_);
  const Rows both = take(2 * width_);
  const Input pair(pass, both, [&](std::size_t row) {
    own_.apply(kernels, x[row], own[row]);
    message_.apply(kernels, x[row], message[row]);
    copy_normalised(kernels, own[row], width_, both[row]);
    copy_normalised(kernels, message[row], width_, both[row] + width_);
  });
  const Rows narrow = take(bottleneck_.rows);
  project(pass, pair, {{bottleneck_, {narrow}}});
  const Rows gain = take(width_);
  const Rows forget = take(width_);
  project(pass, Input(pass, narrow), {{gain_, {gain}}, {forget_, {forget}}});
  pass.for_each_row(x.count, [&](std::size_t row) {
    // own += sign * tanh(gate) * value
    const auto add_gated = [&](float sign, float* gate, const float* value) {
      kernels.soft_cap(1, width_, gate);
      kernels.multiply(gate, value, width_, gate);
      kernels.add_scaled(gate, sign, width_, own[row]);
    };
    add_gated(-1, forget[row], own[row]);
    add_gated(1, gain[row], message[row]);
    finish(row);
  });
  return result;
}

}  // namespace lockstep::cpu
