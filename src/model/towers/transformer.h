// The transformer layers that most towers share: those of SigLIP, Qwen3-VL and Whisper.
//
//   x += attention(layer_norm(x))
//   x += down(activation(up(layer_norm(x))))
#pragma once

#include <span>
#include <string_view>

#include "model/import/importer.h"
#include "model/import/reader.h"
#include "model/towers/tower.h"

namespace lockstep::model {

struct TowerSize {
  int layers = 0;
  int width = 0;
  int heads = 0;
  int hidden = 0;     // the width inside a feed-forward network
  float epsilon = 0;  // of its norms
};

/// Writes the keys that read_tower_size() reads, and the width of the language model.
void import_tower_size(const Importer& projector, const TowerSize& size, int model_width);
TowerSize read_tower_size(const Reader& projector);

/// An unsupported error for a key that starts with `section`, and whose rest is in neither list.
void refuse_other_tower_keys(const Reader& projector, std::string_view section,
                             std::span<const std::string_view> usual, Config::Names own);

/// Appends the two blocks of a layer, whose tensors are `ln1`, `attn_q` and so on. The queries,
/// keys and values may be one matrix, `attn_qkv`. Attention has a rope if the tower has any.
void add_transformer_layer(const Reader& layer, const TowerSize& size, Activation activation,
                           Tower& tower);

/// A kernel of [outputs, channels, ...] as the matrix that follows a Window::Join::by_channel.
Linear read_convolution(const Reader& projector, std::string_view name, const Shape& shape);

/// An RMS norm that learns nothing.
Norm plain_rms_norm(int width, float epsilon);

}  // namespace lockstep::model
