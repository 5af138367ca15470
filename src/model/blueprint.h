#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/tensor.h"
#include "lockstep/pooling.h"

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

enum class Activation { silu, gelu_tanh, gelu };

/// down(activation(gate x) * up x), or down(activation(up x)) without a gate.
struct FeedForward {
  Activation activation = Activation::silu;
  Linear gate;  // [hidden, width]
  Linear up;    // [hidden, width]
  Linear down;  // [width, hidden]
};

/// The weighted sum of the `active` experts that the router scores highest.
struct Experts {
  int active = 0;
  bool normalise = true;  // the softmax covers the chosen experts alone, instead of all
  Linear router;          // [experts, width]
  std::vector<FeedForward> experts;
  std::optional<FeedForward> shared;  // also runs for every token
  Linear shared_gate;                 // [1, width]; its sigmoid weights the shared expert
};

/// output(c * convolve(b * v)), where b, c and v are the thirds of input(x).
struct ShortConvolution {
  Linear input;   // [3 * width, width]
  Tensor kernel;  // [width, taps], causal and channel by channel; the last tap is the newest
  Linear output;  // [width, width]
};

/// A gated delta net. q, k and v are the parts of silu(convolve(input(x))); q and k are scaled to
/// length 1. Each value head keeps a matrix S, of [key_size, value_size], and for each token does
///
///     S *= exp(decay_rate * softplus(decay(x)))
///     S += k (x) sigmoid(strength(x)) * (v - k S)
///     result = norm(q S / sqrt(key_size)) * silu(gate(x))
struct DeltaNet {
  int key_heads = 0;
  int value_heads = 0;  // head h reads key head h % key_heads
  int key_size = 0;
  int value_size = 0;
  Linear input;       // [2 * key_heads * key_size + value_heads * value_size, width]
  Tensor kernel;      // [the outputs of `input`, taps], as in ShortConvolution
  Linear gate;        // [value_heads * value_size, width]
  Linear strength;    // [value_heads, width]
  Linear decay;       // [value_heads, width]
  Tensor decay_rate;  // [value_heads], negative
  Norm norm;          // [value_size]
  Linear output;      // [width, value_heads * value_size]
};

/// x += output_norm(body(input_norm(x))).
struct Block {
  Norm input_norm;
  std::variant<Attention, FeedForward, Experts, ShortConvolution, DeltaNet> body;
  Norm output_norm;
};

/// A block that mixes positions, then one that works on each position alone.
struct Layer {
  Block mixer;
  Block feed_forward;
};

/// A multi-token prediction head, which only drafts. From a token and the model's hidden state at
/// the position before it, final_norm(layer(merge([embedding_norm(e), hidden_norm(h)]))) is a guess
/// at the hidden state of that token.
struct DraftHead {
  Tensor token_embedding;  // empty to share the model's
  Norm embedding_norm;
  Norm hidden_norm;
  Linear merge;  // [width, 2 * width]
  Layer layer;
  Norm final_norm;
  Linear head;  // empty to share the model's
};

/// A reranker's scores, output(tanh(dense(h))), where h is the hidden state of an encoder's first
/// token or of a decoder's last.
struct ScoringHead {
  Linear dense;                // [width, width]; without it there is no tanh either
  Linear output;               // [labels, width]
  bool probabilities = false;  // a softmax follows, or for one label a sigmoid
};

struct Blueprint {
  std::string architecture;
  /// In an encoder every token attends to all the others, and there is no head. Its blocks keep
  /// what they normalise: x = input_norm(x), and then x += body(x).
  bool is_encoder = false;
  int width = 0;
  int vocabulary_size = 0;
  int context_length = 0;     // as trained
  Tensor token_embedding;     // [vocabulary_size, width]
  float embedding_scale = 1;  // multiplies the token embedding
  Tensor position_embedding;  // [context_length, width]
  Tensor type_embedding;      // [types, width]; row 1 marks the second text of a pair
  std::vector<Rope> ropes;
  std::vector<Layer> layers;
  Norm final_norm;
  Linear head;  // [vocabulary_size, width]; the token embedding again when they are tied
  std::optional<DraftHead> draft_head;
  std::optional<Pooling> pooling;  // if the model states one
  std::optional<ScoringHead> scoring_head;
};

}  // namespace lockstep::model
