// Executes a model::DraftHead, the multi-token prediction (MTP) head.
#pragma once

#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/recurrence.h"
#include "runners/cpu/embedding.h"

namespace lockstep::cpu {

/// The head's state is its attention's keys and values, and the hidden state of the
/// last token, which the next one is paired with.
class MtpHead {
 public:
  MtpHead(Plan& plan, const model::Blueprint& model, const model::DraftHead& head,
          const Matrix& model_head);

  std::size_t scratch_bytes(std::size_t rows) const;
  const Matrix& head() const { return head_; }

  /// Takes [tokens][2 * width] of the step's scratch, beyond scratch_bytes(), and reads each
  /// token's embedding into the first half of its row. The read can fail, so do it before any state
  /// changes.
  Rows start_pairs(const Pass& pass) const;

  /// Brings the state up to date with a step of the model, given the hidden state of every row.
  void follow(const Pass& pass, Rows pairs, Rows hidden) const;

  /// Estimates the hidden state of each feed's one token, and keeps that for the next draft step.
  void draft(const Pass& pass, Rows hidden) const;

 private:
  void merge(const Pass& pass, Rows pairs, Rows hidden, Rows out) const;
  void carry(const Pass& pass, Rows hidden) const;

  std::size_t width_;
  Embedding embedding_;
  const Normaliser& embedding_norm_;
  const Normaliser& hidden_norm_;
  const Matrix& merge_;
  Residual attention_;
  Residual feed_forward_;
  const Normaliser& final_norm_;
  const Matrix& head_;
  Recurrence carried_;
};

}  // namespace lockstep::cpu
