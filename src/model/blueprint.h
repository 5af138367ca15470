// A model as data: which tensors play which part, and the few numbers that join them.
//
// Every model is an embedding, a flat list of residual blocks, a final norm and a head:
//
//   x = embedding_scale * token_embedding[token] + type_embedding + position_embedding
//   for each block:  x += body(norm(x))                       (Block has the whole formula)
//   logits = head(final_norm(x))
//
// A family's file in arch/ writes the blueprint and checks every shape. A runner executes it and
// knows no family by name. A blueprint holds no weights, since a Tensor is read on demand. An empty
// Tensor means that the part is absent.
//
// A new mechanism is a new field here, whose default leaves every existing model as it is.
//
// If an initialiser in a braced list throws, GCC 12 destroys twice the parts of an earlier member
// that was left out, or was written as bare braces. So each member that is a struct has a default
// of the form `Norm()`, and a nested list must name its type: `.norm = Norm{...}`.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "formats/tensor.h"
#include "lockstep/pooling.h"

namespace lockstep::model {

using formats::Tensor;

// The largest hyperparameters accepted. They are far above any published model's, and small enough
// that a count of heads times a head size fits an int with room to spare.
constexpr int kMaxLayers = 1024;
constexpr int kMaxWidth = 1 << 16;
constexpr int kMaxHiddenWidth = 1 << 20;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxContext = 1 << 25;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 1024;
constexpr int kMaxExperts = 4096;
constexpr int kMaxTaps = 16;
constexpr int kMaxStreams = 64;  // that one block mixes

enum class NormKind { rms, layer };

/// A norm without a weight is absent. For one that learns nothing, give a weight of ones.
struct Norm {
  NormKind kind = NormKind::rms;
  Tensor weight = Tensor();  // [width]
  Tensor bias = Tensor();    // [width]
  float epsilon = 0;
};

/// What one LoRA adapter adds to a matrix: scale * b a, times the scale that a request gives it.
struct Delta {
  int adapter = 0;
  Tensor a = Tensor();  // [rank, inputs]
  Tensor b = Tensor();  // [outputs, rank]
  float scale = 1;
};

/// The range that values are clamped to.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

/// scale * (weight x) + the deltas' products with x + bias.
struct Linear {
  Tensor weight = Tensor();  // [outputs, inputs]
  Tensor bias = Tensor();    // [outputs]
  float scale = 1;
  /// Unless it is 0, those with the same number are one matrix, which is held in memory once.
  int identity = 0;
  std::vector<Delta> deltas;
  // Only a projector's tower has these, which clamp x and the result.
  Bounds input_bounds = Bounds();
  Bounds output_bounds = Bounds();
};

enum class RopePairing {
  halves,    // dimension i is paired with i + frequencies.size()
  adjacent,  // dimension 2i is paired with 2i + 1
};

/// The coordinates of a row of a picture. For text, all three are the token's position.
enum class Axis { time, row, column };

/// Rotary position embedding (RoPE). It rotates the first `2 * frequencies.size()` dimensions of
/// each head.
struct Rope {
  RopePairing pairing = RopePairing::halves;
  std::vector<float> frequencies;  // radians per position, with any scaling applied
  float magnitude = 1;             // multiplies the sine and cosine, as YaRN needs
  /// For multimodal RoPE (M-RoPE), the coordinate that each frequency turns by.
  std::vector<Axis> axes;
};

/// For each head, softmax(scale * q . k) weights the values, and `output` joins the heads' results.
struct Attention {
  int heads = 0;
  int kv_heads = 0;         // head h reads key and value head h / (heads / kv_heads)
  int head_size = 0;        // of a query and of a key
  int value_size = 0;       // of a value and of a head's result
  Linear query = Linear();  // [heads * head_size, width]
  Linear key = Linear();    // [kv_heads * head_size, width]
  Linear value = Linear();  // [kv_heads * value_size, width]
  Linear gate =
      Linear();  // [heads * value_size, width], or [heads, width]; its sigmoid scales the results
  Linear output = Linear();  // [width, heads * value_size]
  Norm query_norm = Norm();  // [head_size], before RoPE
  Norm key_norm = Norm();
  Norm value_norm = Norm();  // [value_size]
  Tensor sinks =
      Tensor();   // [heads]; a score that joins the head's softmax, and has a value of zeros
  int rope = -1;  // an index into Blueprint::ropes, or -1 for none
  float scale = 0;
  int window = 0;      // a token sees those fewer than `window` positions away; 0 is unlimited
  bool causal = true;  // or else a token also sees those after it, and the model is an encoder
  /// The index of an earlier block whose keys and values this one reads, or -1. The two have the
  /// same sizes and window, and this one has no `key` or `value`.
  int kv_source = -1;
  /// [2 * reach + 1, heads], in an encoder. Row `reach + d` is added to the score of a key that
  /// lies d positions after the query. The first and last rows also serve all greater distances.
  Tensor position_bias = Tensor();
  /// Sharpens the softmax far into a text: the scale at a position is multiplied by
  /// 1 + scale_growth * ln(1 + floor(position / scale_period)).
  float scale_growth = 0;
  int scale_period = 1;
  /// The rows of one picture all see each other, although the block is causal.
  bool joins_pictures = false;
};

/// Multi-head latent attention (MLA), which is causal and caches only c and r for each token:
///
///     [c, r] = latent(x), and then c = latent_norm(c) and r = rope(r)
///     [p, s] = each head's share of query(query_norm(query_latent(x))), or of query(x)
///
/// A head's score is scale * (keys[head](p) . c + rope(s) . r), and its value is values[head](c).
struct LatentAttention {
  int heads = 0;
  int latent_size = 0;             // of c
  int rotated_size = 0;            // of r and s
  Linear query_latent = Linear();  // [rank, width]
  Norm query_norm = Norm();        // [rank]
  Linear query = Linear();         // [heads * (the size of p + rotated_size), rank or width]
  Linear latent = Linear();        // [latent_size + rotated_size, width]
  Norm latent_norm = Norm();       // [latent_size]
  std::vector<Linear> keys;        // for each head, [latent_size, the size of p]
  std::vector<Linear> values;      // for each head, [value_size, latent_size], without a bias
  Linear output = Linear();        // [width, heads * value_size]
  int rope = 0;                    // an index into Blueprint::ropes
  float scale = 0;
};

/// The last two need a gate. They bound its output g and the output u of `up`, and take the place
/// of the whole product activation(g) * u.
enum class Activation {
  silu,
  gelu_tanh,
  gelu,
  relu_squared,
  clamped_swiglu,  // g * sigmoid(slope * g) * (u + 1), with g clamped above and u on both sides
  capped_swiglu,   // cap(g) * sigmoid(slope * g) * cap(u), where cap(x) = bound * tanh(x / bound)
};

struct ActivationBounds {
  float gate = 0;
  float up = 0;
  float slope = 1;
};

/// down(activation(gate x) * up x), or down(activation(up x)) without a gate.
struct FeedForward {
  Activation activation = Activation::silu;
  Linear gate = Linear();  // [hidden, width]
  Linear up = Linear();    // [hidden, width]
  Linear down = Linear();  // [width, hidden]
  ActivationBounds bounds;
};

/// How the router's logits choose a token's experts and weight them:
///
/// 1. The scores are the softmax of the logits, or the sigmoid of each.
/// 2. Experts are ranked by score + selection_bias. Of two that tie, the lower-numbered wins.
/// 3. The experts form `groups` equal runs. A group's rank is the sum of its `group_top` best
///    experts' ranks, and only the best `active_groups` groups stay in.
/// 4. The best `active` experts are chosen. Each has the weight score / total * scale, where the
///    total is the sum of the chosen scores if `normalise` is set, and otherwise 1.
struct Routing {
  enum class Scores { softmax, sigmoid };

  int active = 0;
  bool normalise = true;
  Scores scores = Scores::softmax;
  Tensor selection_bias = Tensor();  // [experts]
  int groups = 1;
  int active_groups = 1;
  int group_top = 1;
  float scale = 1;
};

/// A mixture of experts: the weighted sum of the chosen experts' results, plus the shared one's.
struct Experts {
  Routing routing = Routing();
  Linear router = Linear();           // [experts, width]
  std::vector<FeedForward> experts;   // all of one size
  std::optional<FeedForward> shared;  // runs for every token
  Linear shared_gate = Linear();      // [1, width]; its sigmoid weights the shared expert
};

/// A feed-forward network and experts side by side, each between norms of its own:
///
///     dense_output_norm(dense(dense_norm(h))) + experts_output_norm(experts(experts_norm(h)))
///
/// The experts' router reads router_norm(h). All five norms are present.
struct DenseAndExperts {
  Norm dense_norm = Norm();
  FeedForward dense = FeedForward();
  Norm dense_output_norm = Norm();
  Norm router_norm = Norm();
  Norm experts_norm = Norm();
  Experts experts = Experts();
  Norm experts_output_norm = Norm();
};

/// Experts that work in a narrower space, beside a network of the full width:
///
///     widen(experts(narrow(h))) + shared(h)
struct LatentExperts {
  Linear narrow = Linear();  // [latent, width]
  Experts experts =
      Experts();            // from latent to latent, but the router reads h; without a shared one
  Linear widen = Linear();  // [width, latent]
  FeedForward shared = FeedForward();
};

/// Brings a token's per-layer embedding into a decoder. With e the row that the first block reads,
/// and t the `size` values from `column` of the token's row in Blueprint::per_layer_embedding, it
/// is
///
///     down(activation(gate h) * scale * (norm(projection e) + table_scale * t))
struct PerLayerInput {
  Activation activation = Activation::gelu_tanh;
  Linear gate = Linear();        // [size, width]
  Linear projection = Linear();  // [size, width]
  Norm norm = Norm();            // [size]
  Linear down = Linear();        // [width, size]
  int column = 0;
  float table_scale = 1;
  float scale = 1;
};

/// output(c * convolve(b * v)), where b, c and v are the thirds of input(x).
struct ShortConvolution {
  Linear input = Linear();  // [3 * width, width]
  Tensor kernel =
      Tensor();  // [width, taps], causal and channel by channel; the last tap is the newest
  Linear output = Linear();  // [width, width]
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
  Linear input = Linear();       // [2 * key_heads * key_size + value_heads * value_size, width]
  Tensor kernel = Tensor();      // [the outputs of `input`, taps], as in ShortConvolution
  Linear gate = Linear();        // [value_heads * value_size, width]
  Linear strength = Linear();    // [value_heads, width]
  Linear decay = Linear();       // [value_heads, width]
  Tensor decay_rate = Tensor();  // [value_heads], negative
  Norm norm = Norm();            // [value_size]
  Linear output = Linear();      // [width, value_heads * value_size]
};

/// A Mamba2 layer. v, k and q are the parts of silu(convolve(input(x)) + kernel_bias); the paper
/// calls them x, B and C. The heads form equal runs, and each such group shares one k and one q.
/// Each head keeps a matrix S, of [state_size, head_size], and for each token does
///
///     dt = softplus(step(x))
///     S = exp(decay_rate * dt) * S + k (x) dt * v
///     result = (q S + skip * v) * silu(gate(x))
///
/// The results are normalised group by group before `output` joins them.
struct Mamba2 {
  int heads = 0;
  int head_size = 0;
  int groups = 0;
  int state_size = 0;
  Linear gate = Linear();         // [heads * head_size, width]
  Linear input = Linear();        // [heads * head_size + 2 * groups * state_size, width]
  Linear step = Linear();         // [heads, width]
  Tensor kernel = Tensor();       // [the outputs of `input`, taps], as in ShortConvolution
  Tensor kernel_bias = Tensor();  // [the outputs of `input`]
  Tensor decay_rate = Tensor();   // [heads, 1], negative
  Tensor skip = Tensor();         // [heads, 1]
  Norm norm = Norm();             // RMS, with a weight of [groups, heads / groups * head_size]
  Linear output = Linear();       // [width, heads * head_size]
};

constexpr float kStreamEpsilon = 1e-6F;
constexpr float kClipEpsilon = 1e-6F;

/// Attention over depth, for a model with several residual streams. Stream 0 is x, and those that
/// blocks have saved are numbered from 1. With each stream s scaled to a root mean square of 1, the
/// result is the sum of the streams, weighted by the softmax of query . s / sqrt(width).
struct StreamMix {
  Tensor query = Tensor();   // [width]; without it, the one stream is taken as it is
  std::vector<int> streams;  // empty if the part is absent
};

/// What a block reads in place of x. Without a message it is `own`, and otherwise
///
///     g = bottleneck([own, message]), with each of the two scaled to a root mean square of 1
///     own * (1 - tanh(forget(g))) + message * tanh(gain(g))
struct StreamInput {
  StreamMix own = StreamMix();
  StreamMix message = StreamMix();
  Linear bottleneck = Linear();  // [rank, 2 * width]
  Linear gain = Linear();        // [width, rank]
  Linear forget = Linear();      // [width, rank]
};

/// Causal attention that knows positions by a bias on its scores, which depends on the query's
/// token. For each head, and a key that is d positions before the query,
///
///     q = clip(query_scales * query(x), bound)
///     k = clip(convolve(key(x)), bound)
///     v = value_norm(convolve(value(x)))
///     r = clip(profile_scales * profile_weights(x), profile_bound)
///     score = t * (scale * q . k + r . profiles[d]) - offset(x)
///
/// where clip(v, bound) = v * min(1, bound / (|v| + kClipEpsilon)), a row past the last of
/// `profiles` is zeros, and t = 1 + growth * ln(max(1, (position + 1) / growth_start)).
struct RelativeAttention {
  /// What differs between the keys and the values.
  struct Source {
    StreamInput input = StreamInput();  // if it is present, x is this after `norm`
    Norm norm = Norm();
    Tensor kernel = Tensor();  // [the outputs of the projection, taps], as in ShortConvolution
    Linear taps =
        Linear();  // [kv_heads * taps, width]; added to all a head's taps, with the newest first
  };

  Attention plain;  // the sizes, projections, gate, value norm, sinks, scale and window
  Source keys = Source();
  Source values = Source();
  Tensor query_scales = Tensor();  // [heads, head_size]
  float bound = 0;
  Tensor profiles = Tensor();         // [extent, rank]
  Linear profile_weights = Linear();  // [heads * rank, width]
  Tensor profile_scales = Tensor();   // [heads, rank]
  float profile_bound = 0;
  Linear offset = Linear();  // [heads, width]
  float growth = 0;
  int growth_start = 1;
};

enum class NormPosition {
  pre,   // only the body sees the normalised rows
  post,  // they replace x. This is BERT's norm after each sum, counted to the block that follows
};

/// h = input_norm(x), and with NormPosition::post also x = h. Then
///
///     x = sum_scale * (x + output_scale * output_norm(body(h)))
struct Block {
  Norm input_norm = Norm();
  std::variant<Attention, LatentAttention, FeedForward, Experts, DenseAndExperts, LatentExperts,
               PerLayerInput, ShortConvolution, DeltaNet, Mamba2, RelativeAttention>
      body;
  Norm output_norm = Norm();
  NormPosition norm_position = NormPosition::pre;
  float output_scale = 1;
  float sum_scale = 1;
  int layer = 0;  // the model's own layer that it belongs to, which only early exits care about
  /// Before anything else, x becomes the next saved stream and starts again from zeros.
  bool saves_stream = false;
  StreamInput input = StreamInput();  // if it is present, h = input_norm(input)
  Tensor output_kernel =
      Tensor();  // [width, taps]; convolves the body's result, as in ShortConvolution

  /// Whether a token's result depends on other tokens.
  bool mixes_positions() const {
    if (output_kernel) return true;
    return !std::holds_alternative<FeedForward>(body) && !std::holds_alternative<Experts>(body) &&
           !std::holds_alternative<DenseAndExperts>(body) &&
           !std::holds_alternative<LatentExperts>(body) &&
           !std::holds_alternative<PerLayerInput>(body);
  }
  /// Whether it keeps anything of a token for those that follow.
  bool writes_state() const {
    const auto* attention = std::get_if<Attention>(&body);
    return attention != nullptr && !output_kernel ? attention->kv_source < 0 : mixes_positions();
  }
};

/// A multi-token prediction (MTP) head, which only drafts. It estimates a token's hidden state from
/// the token's embedding e and the model's hidden state h at the position before:
///
///     final_norm(feed_forward(attention(merge([embedding_norm(e), hidden_norm(h)]))))
struct DraftHead {
  Tensor token_embedding = Tensor();  // empty to share the model's
  Norm embedding_norm = Norm();
  Norm hidden_norm = Norm();
  Linear merge = Linear();  // [width, 2 * width]
  Block attention = Block();
  Block feed_forward = Block();
  Norm final_norm = Norm();
  Linear head = Linear();  // empty to share the model's
};

/// norm(activation(linear(x))), for a state that is already pooled.
struct Dense {
  enum class Activation { none, tanh, gelu, silu };

  Linear linear = Linear();
  Activation activation = Activation::none;
  Norm norm = Norm();
};

/// A reranker's scores, output(dense(h)), where h is the hidden state of an encoder's first token
/// or of a decoder's last.
struct ScoringHead {
  Dense dense = Dense();       // [width, width]; absent if it has no weight
  Linear output = Linear();    // [labels, width]
  bool probabilities = false;  // a softmax follows, or for one label a sigmoid
  bool reads_mean = false;     // h is the mean of all the tokens' states instead
};

struct TrainedDrafter;

struct Blueprint {
  std::string architecture;
  int width = 0;
  int vocabulary_size = 0;
  int context_length = 0;                // as trained
  Tensor token_embedding = Tensor();     // [vocabulary_size, width]
  float embedding_scale = 1;             // multiplies the token embedding
  Norm embedding_norm = Norm();          // follows that scale
  Tensor position_embedding = Tensor();  // [context_length, width]
  Tensor type_embedding = Tensor();      // [types, width]; row 1 marks the second text of a pair
  /// [vocabulary_size, any], for PerLayerInput. Rows that are fed already embedded take its row 0.
  Tensor per_layer_embedding = Tensor();
  int adapters = 0;                     // how many the deltas come from
  std::vector<Delta> embedding_deltas;  // of token_embedding, whose rows are their outputs
  /// A media row is `1 + deepstack_layers` times as wide as the model. Its first part takes the
  /// place of the embedding, and part `1 + i` is added to x after layer i.
  int deepstack_layers = 0;
  std::vector<Rope> ropes;
  std::vector<Block> blocks;
  StreamMix final_mix = StreamMix();  // if it is present, the final norm reads it in place of x
  Norm final_norm = Norm();
  Linear head = Linear();  // [vocabulary_size, width]; the token embedding again when they are tied
  float logit_scale = 1;
  float logit_soft_cap = 0;  // unless it is 0, logits = cap * tanh(logit_scale * logits / cap)
  std::optional<DraftHead> draft_head;
  std::shared_ptr<const TrainedDrafter> drafter;  // see drafters/trained_drafter.h
  std::optional<Pooling> pooling;                 // if the model states one
  std::vector<Dense> dense_modules;  // turn the pooled state into the embedding, one after another
  std::optional<ScoringHead> scoring_head;
  std::string scoring_hint;  // for messages: how a model of this family can get a scoring head

  void add(int layer, Block block) {
    block.layer = layer;
    blocks.push_back(std::move(block));
  }
  int layers() const { return blocks.empty() ? 0 : blocks.back().layer + 1; }

  /// An encoder reads each text whole, keeps no state and generates nothing.
  bool is_encoder() const {
    return std::ranges::any_of(blocks, [](const Block& block) {
      const auto* attention = std::get_if<Attention>(&block.body);
      return attention != nullptr && !attention->causal;
    });
  }
};

}  // namespace lockstep::model
