// What other encoders take from BERT.
#pragma once

#include <functional>

#include "model/parts/parts.h"

namespace lockstep::model {

/// The sizes of an encoder whose heads share out its width.
Dimensions read_bert_dimensions(const Reader& model);

/// What the relatives of BERT change in its layers.
struct BertLayers {
  int rope = -1;                    // as in Attention
  Tensor position_bias = Tensor();  // likewise
  /// Gives the body of a layer's second block. If it is empty, that is read_bert_network().
  std::function<decltype(Block::body)(const Reader& layer)> read_network;
};

FeedForward read_bert_network(const Reader& layer, int width);

/// A blueprint that lacks only its position embedding or its rope.
Blueprint read_bert_layers(const Reader& model, const Dimensions& size, const BertLayers& layers);

}  // namespace lockstep::model
