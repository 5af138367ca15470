#pragma once

#include <string>
#include <variant>
#include <vector>

#include "formats/tensor.h"

/// A model as data: which tensors play which part. The files in arch/ write blueprints and check
/// every shape; a runner executes them and knows no architecture by name. An empty Tensor means
/// that the part is absent.
namespace lockstep::model {

using formats::Tensor;

enum class NormKind { rms, layer };

struct Norm {
  NormKind kind = NormKind::rms;
  Tensor weight;  // [width]
  Tensor bias;    // [width]
  float epsilon = 0;
};

struct Linear {
  Tensor weight;  // [outputs, inputs]
  Tensor bias;    // [outputs]
};

enum class RopePairing {
  halves,    // dimension i turns with i + frequencies.size()
  adjacent,  // dimension 2i turns with 2i + 1
};

/// Rotates the first `2 * frequencies.size()` dimensions of each head.
struct Rope {
  RopePairing pairing = RopePairing::halves;
  std::vector<float> frequencies;  // radians per position, with any scaling applied
  float magnitude = 1;             // multiplies the sine and cosine, as YaRN needs
};

struct Attention {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  Linear query;     // [heads * head_size, width]
  Linear key;       // [kv_heads * head_size, width]
  Linear value;     // [kv_heads * head_size, width]
  Linear gate;      // [heads * head_size, width]; its sigmoid multiplies the heads' results
  Linear output;    // [width, heads * head_size]
  Norm query_norm;  // [head_size], before the rotation
  Norm key_norm;
  int rope = -1;    // an index into Blueprint::ropes, or -1 for none
  float scale = 0;  // multiplies query . key
  int window = 0;   // a token sees itself and the window - 1 before it; 0 is unlimited
};

enum class Activation { silu, gelu_tanh };

/// down(activation(gate x) * up x), or down(activation(up x)) without a gate.
struct FeedForward {
  Activation activation = Activation::silu;
  Linear gate;  // [hidden, width]
  Linear up;    // [hidden, width]
  Linear down;  // [width, hidden]
};

/// x += output_norm(body(input_norm(x))).
struct Block {
  Norm input_norm;
  std::variant<Attention, FeedForward> body;
  Norm output_norm;
};

/// A block that mixes positions, then one that works on each position alone.
struct Layer {
  Block mixer;
  Block feed_forward;
};

struct Blueprint {
  std::string architecture;
  int width = 0;
  int vocabulary_size = 0;
  int context_length = 0;     // as trained
  Tensor token_embedding;     // [vocabulary_size, width]
  float embedding_scale = 1;  // multiplies the token embedding
  Tensor position_embedding;  // [context_length, width]
  std::vector<Rope> ropes;
  std::vector<Layer> layers;
  Norm final_norm;
  Linear head;  // [vocabulary_size, width]; the token embedding again when they are tied
};

}  // namespace lockstep::model
