#pragma once

#include <memory>
#include <vector>

#include "runners/cpu/blocks/body.h"
#include "runners/cpu/blocks/encoder_attention.h"

namespace lockstep::cpu {

/// An encoder's forward pass. Only attention needs all the rows of an input. The work between two
/// attentions goes a slab of rows at a time, so that what one product writes is still in the core's
/// cache when the next reads it.
class EncoderNetwork {
 public:
  EncoderNetwork(Plan& plan, const model::Blueprint& model);

  std::size_t scratch_bytes() const;

  /// The hidden states of the inputs' outputs, in the scratch.
  Rows forward(const Step& step, std::span<const PlacedInput> inputs) const;

 private:
  struct LayerWeights {
    LayerWeights(Plan& plan, const model::Blueprint& model, const model::Layer& layer,
                 const model::Attention& mixer);

    const Normaliser& attention_norm;
    const Matrix& query;
    const Matrix& key;
    const Matrix& value;
    EncoderAttention attention;
    const Matrix& output;
    const Normaliser& feed_forward_norm;
    std::unique_ptr<Body> feed_forward;
  };

  void embed(const Step& step, std::span<const PlacedInput> inputs, Rows x, Rows spare) const;
  template <class Visit>
  void for_each_slab(const Step& step, std::size_t rows, const Visit& visit) const;
  static void finish_layer(const Step& step, const LayerWeights& layer, Rows heads, Rows x);

  std::size_t width_;
  std::size_t max_rows_;
  std::size_t threads_;
  std::size_t slab_rows_;
  formats::Tensor tokens_;  // stays in the file, since it can be half of the model
  const Vector& positions_;
  const Vector& types_;
  std::size_t type_count_;
  std::vector<LayerWeights> layers_;
  const Normaliser* final_norm_ = nullptr;
};

}  // namespace lockstep::cpu
