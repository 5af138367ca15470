#include "golden/random_tower.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/hash.h"
#include "formats/transform.h"
#include "golden/check.h"
#include "runners/cpu/towers/tower_network.h"

namespace lockstep::golden {
namespace {

constexpr int kTowerChannels = 3;
constexpr std::size_t kTowerPositions = 7;

model::Rope tower_rope(std::size_t pairs, model::Axis even, model::Axis odd) {
  model::Rope rope;
  for (std::size_t i = 0; i < pairs; ++i) {
    rope.frequencies.push_back(1 / static_cast<float>(1 + i * i));
    rope.axes.push_back(i % 2 == 0 ? even : odd);
  }
  return rope;
}

}  // namespace

RandomTower::RandomTower(std::uint64_t seed, int rows)
    : draws_(seed), width_(draws_.one_of(std::array{32, 48, 64})), has_bounds_(seed % 2 == 1) {
  const int height = draws_.between(2, 5);
  input_.grid = {.height = height, .width = std::max(rows / height, 2) * 2 - 1};
  input_.read = [values = draws_.floats(input_.grid.rows() * kTowerChannels)](std::size_t row,
                                                                              float* out) {
    std::copy_n(&values[row * kTowerChannels], kTowerChannels, out);
  };
  tower_.input_width = kTowerChannels;

  model::RowMap convolution;
  convolution.window.down = {3, 1, 1, 1};
  convolution.window.across = {3, 2, 1, 1};
  convolution.window.join = model::Window::Join::by_channel;
  convolution.linear = linear(width_, std::size_t{9} * kTowerChannels);
  convolution.output_norm = norm(width_);
  if (sometimes()) convolution.activation = model::Activation::gelu;
  if (has_bounds_) convolution.bounds.low = 0;
  tower_.stages.emplace_back(std::move(convolution));

  model::Positions positions;
  positions.table = tensor(kTowerPositions, width_, 1);
  positions.terms = [](const model::Grid& /*grid*/, int row, int column) {
    return std::vector<model::Positions::Term>{{row % kTowerPositions, 0.3F},
                                               {column % kTowerPositions, 0.7F}};
  };
  tower_.stages.emplace_back(std::move(positions));

  add_blocks();
  if (seed % 3 == 2) {
    input_.kept = std::max(rows - 3, 4);
    tower_.stages.emplace_back(model::Trim());
    add_conformer();
  }
  model::Tap tap;
  tap.maps.push_back(merger(model::Window::Join::by_row));
  tap.maps.emplace_back().linear = linear(width_, width_);
  tower_.stages.emplace_back(std::move(tap));
  tower_.stages.emplace_back(merger(model::Window::Join::mean));
}

formats::Tensor RandomTower::tensor(std::size_t rows, std::size_t columns, float largest) {
  return formats::make_tensor("", {rows, columns}, draws_.floats(rows * columns, largest));
}

model::Linear RandomTower::linear(std::size_t rows, std::size_t columns) {
  using enum formats::TensorType;
  model::Linear result;
  const formats::TensorType type =
      draws_.one_of(std::array{f32, f16, bf16, columns % 32 == 0 ? q8_0 : f16});
  result.weight = formats::retype(tensor(rows, columns, 0.3F), type);
  if (sometimes()) result.bias = tensor(1, rows, 0.5F);
  if (has_bounds_ && sometimes()) {
    result.input_bounds = {-1.5F, 1};
    result.output_bounds = {-1, 2};
  }
  return result;
}

model::Norm RandomTower::norm(std::size_t width) {
  model::Norm result;
  result.weight = tensor(1, width, 1.5F);
  result.epsilon = 1e-6F;
  if (sometimes()) {
    result.kind = model::NormKind::layer;
    result.bias = tensor(1, width, 0.2F);
  }
  return result;
}

model::RowMap RandomTower::merger(model::Window::Join join) {
  model::RowMap map;
  map.window.across = {2, 2, 0, 1};
  map.window.join = join;
  const std::size_t inputs = join == model::Window::Join::mean ? width_ : 2 * width_;
  if (sometimes()) {
    map.input_scale = 1.7F;
    map.offsets = tensor(1, inputs, 1);
    map.scales = tensor(1, inputs, 1);
  }
  map.input_norm = norm(inputs);
  if (sometimes()) map.gate = linear(width_, inputs);
  map.linear = linear(width_, inputs);
  map.activation = model::Activation::silu;
  return map;
}

void RandomTower::add_blocks() {
  using enum model::Axis;
  model::Attention attention;
  attention.heads = 2;
  attention.kv_heads = draws_.between(1, 2);
  attention.head_size = attention.value_size = draws_.one_of(std::array{16, 24, 40});
  const std::size_t size = attention.head_size;
  attention.query = linear(2 * size, width_);
  attention.key = linear(attention.kv_heads * size, width_);
  attention.value = linear(attention.kv_heads * size, width_);
  attention.output = linear(width_, 2 * size);
  attention.scale = 0.25F;
  attention.causal = false;
  attention.rope = 0;
  if (has_bounds_) {
    attention.query_norm = norm(size);
    attention.key_norm = norm(size);
    attention.value_norm = norm(size);
    tower_.ropes = {tower_rope(size / 4, column, column), tower_rope(size / 4, row, row)};
  } else {
    tower_.ropes = {tower_rope(size / 2, row, column)};
  }

  model::FeedForward network;
  const std::size_t hidden = draws_.one_of(std::array{40, 64});
  network.activation = model::Activation::gelu_tanh;
  if (sometimes()) network.gate = linear(hidden, width_);
  network.up = linear(hidden, width_);
  network.down = linear(width_, hidden);

  const auto add = [&](auto body) {
    model::Block block;
    block.input_norm = norm(width_);
    block.body = std::move(body);
    if (sometimes()) {
      block.output_norm = norm(width_);
      block.output_scale = 0.5F;
    }
    tower_.stages.emplace_back(std::move(block));
  };
  add(std::move(attention));
  add(std::move(network));
}

void RandomTower::add_conformer() {
  model::LocalAttention attention;
  attention.input_norm = norm(width_);
  for (model::Linear* matrix :
       {&attention.query, &attention.key, &attention.value, &attention.output}) {
    *matrix = linear(width_, width_);
  }
  attention.distance_key.weight = tensor(width_, width_, 0.3F);
  attention.query_scales = tensor(1, width_ / 2, 1);
  attention.scale = 0.4F;
  attention.key_scale = 1.3F;
  attention.distances = tensor(5, width_, 1);
  attention.soft_cap = 3;
  attention.output_norm = norm(width_);
  tower_.stages.emplace_back(std::move(attention));

  model::GatedConvolution convolution;
  convolution.input_norm = norm(width_);
  convolution.input = linear(2 * width_, width_);
  convolution.kernel = tensor(5, width_, 1);
  convolution.norm = norm(width_);
  convolution.output = linear(width_, width_);
  tower_.stages.emplace_back(std::move(convolution));
}

std::vector<float> RandomTower::encode(const kernels::Kernels& isa, int threads,
                                       std::size_t piece_work) const {
  ThreadPool pool(threads);
  cpu::Weights weights;
  const cpu::TowerNetwork network(tower_, weights, threads);
  weights.load(isa, pool, {});
  cpu::TowerRun run(network, input_);
  while (true) {
    std::optional<std::vector<float>> values = run.advance(isa, pool, piece_work);
    if (values) return std::move(*values);
  }
}

Check tower_check(Reading reading) {
  const auto prepare = [reading]() -> Computation {
    const std::vector<RandomTower> towers = {{0, 270}, {1, 20}, {2, 70}, {5, 20}};
    return [reading, towers](const kernels::Kernels& isa) {
      std::uint64_t hash = 0;
      for (const RandomTower& tower : towers) {
        const std::vector<float> values = reading == Reading::plain
                                              ? tower.encode(isa, 1, std::size_t{1} << 40)
                                              : tower.encode(isa, 2, 1);
        hash = hash_bytes(std::as_bytes(std::span(values)), hash);
      }
      return hash;
    };
  };
  return {"the towers that see and hear", 8621484646966290486U, prepare};
}

}  // namespace lockstep::golden
