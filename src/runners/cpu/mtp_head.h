// Executes a model::DraftHead, the multi-token prediction (MTP) head.
#pragma once

#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/recurrence.h"
#include "runners/cpu/embedding.h"

namespace lockstep::cpu {

/// The first stage of an MTP head, whether it is a part of its model or a drafter beside it:
///
///     merge([embedding_norm(the token's embedding), hidden_norm(the hidden state before it)])
class MtpMerge {
 public:
  MtpMerge(Plan& plan, const model::Norm& embedding_norm, const model::Norm& hidden_norm,
           const model::Linear& merge);

  std::size_t scratch_bytes(std::size_t rows) const { return Input::bytes(rows, merge_.columns); }

  /// `pairs` is [tokens][2 * width], with the embeddings in its first half, and is overwritten.
  /// `copy_previous(feed, index, to)` gives the hidden state before the feed's token `index`.
  template <class CopyPrevious>
  void apply(const Pass& pass, Rows pairs, const CopyPrevious& copy_previous, Rows out) const {
    const Scratch::Scope scope(pass.scratch);
    const Input input(pass, pairs, [&](std::size_t row) {
      const FeedRows& feed = pass.feed_of(row);
      float* previous = pairs[row] + out.width;
      copy_previous(feed, row - feed.first_row, previous);
      embedding_norm_.apply(pass.kernels, pairs[row], pairs[row]);
      hidden_norm_.apply(pass.kernels, previous, previous);
    });
    project(pass, input, {{merge_, {out}}});
  }

 private:
  const Normaliser& embedding_norm_;
  const Normaliser& hidden_norm_;
  const Matrix& merge_;
};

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
  MtpMerge merge_;
  Residual attention_;
  Residual feed_forward_;
  const Normaliser& final_norm_;
  const Matrix& head_;
  Recurrence carried_;
};

}  // namespace lockstep::cpu
