#include "model/towers/transformer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/transform.h"
#include "kernels/kernels.h"

namespace lockstep::model {
namespace {

Attention read_tower_attention(const Reader& layer, const TowerSize& size) {
  const int width = size.width;
  Attention attention{.heads = size.heads,
                      .kv_heads = size.heads,
                      .head_size = width / size.heads,
                      .value_size = width / size.heads};
  if (layer.has("attn_qkv.weight")) {
    const Linear all = layer.linear("attn_qkv", 3 * width, width);
    attention.query = slice_outputs(all, 0, width);
    attention.key = slice_outputs(all, width, width);
    attention.value = slice_outputs(all, 2 * width, width);
  } else {
    attention.query = layer.linear("attn_q", width, width);
    attention.key = layer.linear("attn_k", width, width);
    attention.value = layer.linear("attn_v", width, width);
  }
  attention.output = layer.linear("attn_out", width, width);
  attention.scale = 1 / std::sqrt(static_cast<float>(attention.head_size));
  attention.causal = false;
  return attention;
}

FeedForward read_tower_feed_forward(const Reader& layer, const TowerSize& size,
                                    Activation activation) {
  // llama.cpp's converter once wrote these two under each other's names.
  const bool swapped =
      size.hidden != size.width && layer.rows("ffn_up.weight") == std::size_t{1} * size.width;
  FeedForward network{.activation = activation};
  network.up = layer.linear(swapped ? "ffn_down" : "ffn_up", size.hidden, size.width);
  network.down = layer.linear(swapped ? "ffn_up" : "ffn_down", size.width, size.hidden);
  return network;
}

}  // namespace

void import_tower_size(const Importer& projector, const TowerSize& size, int model_width) {
  projector.set_count("block_count", size.layers);
  projector.set_count("embedding_length", size.width);
  projector.set_count("attention.head_count", size.heads);
  projector.set_count("feed_forward_length", size.hidden);
  projector.set_number("attention.layer_norm_epsilon", size.epsilon);
  projector.set_count("projection_dim", model_width);
}

TowerSize read_tower_size(const Reader& projector) {
  const TowerSize size{.layers = projector.count("block_count", kMaxLayers),
                       .width = projector.count("embedding_length", kMaxWidth),
                       .heads = projector.count("attention.head_count", kMaxHeads),
                       .hidden = projector.count("feed_forward_length", kMaxHiddenWidth),
                       .epsilon = projector.positive("attention.layer_norm_epsilon")};
  if (size.width % size.heads != 0 || size.width / size.heads > int{kernels::kMaxHeadSize}) {
    projector.reject("attention.head_count", fmt::to_string(size.heads),
                     fmt::format("a divisor of {} that gives heads of at most {}", size.width,
                                 kernels::kMaxHeadSize));
  }
  return size;
}

void refuse_other_tower_keys(const Reader& projector, std::string_view section,
                             std::span<const std::string_view> usual, Config::Names own) {
  for (const auto& [full, value] : projector.metadata().entries()) {
    if (!full.starts_with(section)) continue;
    const std::string_view key = std::string_view(full).substr(section.size());
    if (std::ranges::count(usual, key) + std::ranges::count(own, key) > 0) continue;
    fail(ErrorKind::unsupported, "{}: the key {:.200} is not supported in this kind of projector",
         projector.source(), full);
  }
}

void add_transformer_layer(const Reader& layer, const TowerSize& size, Activation activation,
                           Tower& tower) {
  const auto add = [&](std::string_view norm, auto body) {
    Block block;
    block.input_norm = layer.layer_norm(norm, size.width);
    block.body = std::move(body);
    tower.stages.emplace_back(std::move(block));
  };
  Attention attention = read_tower_attention(layer, size);
  attention.rope = tower.ropes.empty() ? -1 : 0;
  add("ln1", std::move(attention));
  add("ln2", read_tower_feed_forward(layer, size, activation));
}

Linear read_convolution(const Reader& projector, std::string_view name, const Shape& shape) {
  const Tensor kernel = projector.tensor(fmt::format("{}.weight", name), shape);
  Linear linear{.weight = flatten_rows(kernel, shape.front())};
  // llama.cpp's converter gives the bias more dimensions, of size 1.
  const std::string bias = fmt::format("{}.bias", name);
  if (projector.has(bias)) linear.bias = projector.vector(bias, static_cast<int>(shape.front()));
  return linear;
}

Norm plain_rms_norm(int width, float epsilon) {
  return {.kind = NormKind::rms, .weight = constant_vector(width, 1), .epsilon = epsilon};
}

}  // namespace lockstep::model
