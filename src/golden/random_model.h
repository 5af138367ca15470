// Small models that are drawn from a seed, for the golden checks and the tests.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "golden/draws.h"
#include "model/blueprint.h"
#include "model/media.h"
#include "runners/cpu/native_runner.h"

namespace lockstep::golden {

/// What a model keeps for a sequence.
enum class StateKind {
  any,
  attention,  // unlimited attention alone
  window,     // attention alone, with a window in the first layer at least
  recurrent,  // a recurrent first layer, and any second
};

enum class WeightTypes { any, floats };

/// The types that a seed draws from. The golden logits pin them, so later types are asked for.
inline constexpr auto kDrawnTypes = std::span(formats::kTensorTypes).first<15>();

/// A small model whose shapes, weight types and optional parts are all drawn from the seed. With a
/// `weight_type`, the model is 256 wide and every matrix whose rows allow it has that type.
struct RandomModel {
  explicit RandomModel(std::uint64_t seed, StateKind kind = StateKind::any,
                       WeightTypes types = WeightTypes::any,
                       std::optional<formats::TensorType> weight_type = {}, int adapters = 0);
  /// The same model as without them, and kAdapters LoRA adapters of several ranks. Each changes
  /// most of the matrices, those that are added later too.
  static RandomModel with_adapters(std::uint64_t seed, StateKind kind = StateKind::any) {
    return RandomModel(seed, kind, WeightTypes::any, std::nullopt, kAdapters);
  }
  static constexpr int kAdapters = 3;
  /// A narrow model with keys and values in Q4_0. Of every eight seeds, the last four mix that with
  /// each of the other types.
  static RandomModel with_four_bit_cache(std::uint64_t seed, StateKind kind,
                                         WeightTypes types = WeightTypes::any);

  /// Adds a multi-token prediction head, whose state makes the model a recurrent one.
  void add_draft_head();
  /// Draws the blueprint's rarer fields: the routing, the scales, the norms' position, sinks and so
  /// on. It adds layers of one block each, with shared keys and values and with grouped experts.
  void add_rare_fields();
  /// Adds networks and experts with the bounded and the squared activations, and scaled matrices.
  void add_rare_activations();
  /// Adds layers of relative attention and experts that mix saved streams and convolve their
  /// results. The last runs twice, on shared matrices and with messages.
  void add_streams();
  /// Adds a Mamba2 block to the first layer.
  void add_mamba2();
  /// Adds a layer of attention with one gate for each head, and of experts in a latent space.
  void add_latent_experts();
  /// Adds a layer of latent attention, and one of attention whose scale grows with the position.
  void add_latent_attention();
  /// Gives each layer a per-layer input, and adds a layer with a network beside experts. Then come
  /// layers that read the earlier attentions' keys and values, and so write no state.
  void add_per_layer_inputs();
  /// Replaces the blocks by an encoder's, with the rarer fields too.
  void make_encoder();
  /// Gives each attention of an encoder a table of biases by distance.
  void add_position_biases();
  /// Draws what media rows feel: M-RoPE, deepstack and the blocks that join pictures. Call it last.
  void add_media();
  /// Drops all the layers but the first.
  void keep_first_layer() { blueprint.blocks.resize(2); }
  /// Sets the window of the attention in the first layer, and in the others.
  void set_windows(int first, int others);

  std::unique_ptr<model::Runner> make_runner(const std::string& isa = "", int threads = 1) const;
  std::vector<Token> draw_tokens(int count);
  /// Some of the adapters, or none. Without adapters it draws nothing.
  std::vector<LoraScale> draw_mix();
  /// Its rows may see each other, and may have coordinates. Its encoding takes up to three pieces.
  std::shared_ptr<const model::MediaChunk> draw_chunk(int count);
  /// Puts encoded chunks in the place of much of a text. Without add_media() it draws nothing.
  std::vector<model::PlacedChunk> draw_media(std::span<Token> tokens);

  Draws draws;
  model::Blueprint blueprint;
  cpu::NativeOptions options;
  bool takes_media = false;

 private:
  formats::Tensor vector(std::size_t size, float centre, float spread);
  formats::Tensor matrix(std::size_t rows, std::size_t columns);
  model::Linear linear(std::size_t rows, std::size_t columns);
  std::vector<model::Delta> deltas(std::size_t rows, std::size_t columns);
  model::Norm norm(std::size_t width);
  model::Attention attention(bool windowed);
  model::RelativeAttention relative_attention();
  model::StreamInput stream_input(std::vector<int> own, std::vector<int> message = {});
  model::ShortConvolution short_convolution();
  model::DeltaNet delta_net();
  model::FeedForward feed_forward(std::size_t hidden);
  model::Experts experts();
  model::Block mixer_block(StateKind kind);
  model::Block feed_forward_block();
  void draw_rare_fields(model::Block& block);
  model::Experts routed_experts();
  StateKind draw_kind(StateKind most);
  bool sometimes() { return draws.between(0, 2) == 0; }

  Draws delta_draws_;  // apart, so that adapters leave a seed's model as it is
  WeightTypes types_;
  std::optional<formats::TensorType> weight_type_;
};

}  // namespace lockstep::golden
