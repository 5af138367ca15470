// The forward pass of a model::Blueprint, for decoders and encoders alike.
//
// The network holds no state and no weights of its own. As it is built, its parts add what they
// need to a Plan. Both kinds of model run the same embedding and blocks, and differ in the order of
// work:
//
// - A decoder runs each block on all the rows of the pass, since its time goes on reading weights.
// - An encoder has many rows and small weights. Only attention needs all the rows of a text, so the
//   work between two attentions goes one slab of rows at a time. What one product writes is then
//   still in the core's cache when the next reads it.
//
// Both compute only the rows that were asked for once no others are needed: an encoder after its
// last attention, and a decoder after the last block that writes state. So attention that reads an
// earlier block's keys and values costs a prompt nothing, if only such blocks follow it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runners/cpu/blocks/attention.h"
#include "runners/cpu/embedding.h"
#include "runners/cpu/mtp_head.h"

namespace lockstep::cpu {

class Network {
 public:
  Network(Plan& plan, const model::Blueprint& model);

  /// For the largest pass that the plan's options allow.
  std::size_t scratch_bytes() const;
  std::uint64_t embedding_hash() const { return embedding_.hash(); }
  bool has_mtp_head() const { return mtp_head_.has_value(); }

  // Each of these needs only the feeds of the pass filled in, and its result lies in the scratch.

  /// A decoder's step, or with a path its draft step. It writes the sequences' state.
  model::StepOutput decode(Pass pass, const std::optional<model::DraftPath>& path) const;
  /// An encoder's final hidden states.
  Rows encode(Pass pass) const;

  // The stages of a pass, for a trained drafter, which joins them in its own way.

  /// Fills in the positions and RoPE tables of the pass, and returns room for its rows. With
  /// `stays`, every row has the position at which its draft began.
  Rows start(Pass& pass, bool stays = false) const;
  void embed(const Pass& pass, Rows out) const { embedding_.embed(pass, out); }
  std::span<const Residual> blocks() const { return blocks_; }
  void normalise(const Pass& pass, Rows x) const;
  const Matrix& head() const { return head_; }
  /// The logits of the rows that the feeds ask for. `x` has all the rows, and is overwritten.
  model::StepOutput read_outputs(const Pass& pass, Rows x, const Matrix& head) const;
  /// Scales and caps the products of the head.
  void finish_logits(const Pass& pass, Rows logits) const;

 private:
  Rows run_layers(Pass pass, Rows x, const std::optional<model::DraftPath>& path) const;
  void run_blocks(const Pass& pass, Rows x, std::size_t begin, std::size_t end,
                  std::size_t horizon) const;
  void expect_next_experts(const Pass& pass, Rows x, std::size_t block, std::size_t horizon) const;
  void copy_taps(const Pass& pass, Rows x, std::size_t stage) const;
  std::size_t stage_of_tap(int layer) const;
  model::StepOutput read_out(const Pass& pass, Rows x, const Matrix& head) const;
  const AttentionBody& attention(std::size_t block) const;
  template <class Visit>
  void for_each_slab(const Pass& pass, std::size_t rows, const Visit& visit) const;

  std::size_t width_;
  std::size_t max_rows_;
  std::size_t max_outputs_;
  std::size_t slab_rows_;  // that a block gets at once
  float logit_scale_;
  float logit_soft_cap_;
  Embedding embedding_;
  std::vector<Residual> blocks_;
  std::size_t streams_;  // x, and those that are saved beside it
  StreamMixer final_mix_;
  const Normaliser& final_norm_;
  const Matrix& head_;
  std::optional<MtpHead> mtp_head_;
  std::vector<std::size_t> layer_ends_;  // for each layer, the index past its last block
  std::size_t deepstack_layers_;
  std::vector<std::size_t> attentions_;  // in an encoder, the indexes of the attention blocks
};

}  // namespace lockstep::cpu
