// From hidden states to an embedding. Every sum goes in the order of the tokens or dimensions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/pooling.h"
#include "model/passage_reader.h"

namespace lockstep::engine {

using model::Passage;
using model::Piece;
using model::TokenRange;

/// Which of a passage's hidden states a pooling other than `rank` reads. A pooling that gives one
/// vector leaves out the first `skipped` tokens, but never the last.
TokenRange pooled_tokens(Pooling pooling, std::size_t tokens, std::size_t skipped);

/// Takes the next of those states into `pooled`, which starts empty. A mean is left as a sum.
void pool_state(Pooling pooling, std::span<const float> state, std::vector<float>& pooled);

/// Divides as EmbedOptions::normalize says. A divisor of 0 leaves zeros.
void normalise_embedding(int norm, std::span<float> values);

/// One call's passages on their way through the model: which piece is next, and what has been
/// pooled. A decoder reads the tokens that they all start with once, such as a reranker's
/// instruction and query, and each passage goes on from a fork of that state.
class PoolingJob {
 public:
  /// The pooling is not `rank`. The passages must outlive this.
  PoolingJob(std::span<const Passage> passages, Pooling pooling, std::size_t width, bool causal);

  /// The next piece, if one is ready and fits in `room` tokens.
  std::optional<Piece> take(std::size_t room);
  /// Takes a piece back once it has been read, with its wanted states. Pieces return in order.
  void give_back(Piece piece, model::HiddenStates states);
  /// Frees what it holds of a decoder's.
  void drop_states();

  bool is_complete() const { return tokens_read_ == total_tokens_; }
  std::uint64_t tokens_read() const { return tokens_read_; }
  std::uint64_t total_tokens() const { return total_tokens_; }

  /// For each passage: [width], or [tokens][width] without pooling.
  std::vector<std::vector<float>>& pooled() { return pooled_; }

 private:
  TokenRange pooled_range(const Passage& passage) const;
  std::size_t end_of(const Passage& passage) const;

  std::span<const Passage> passages_;
  Pooling pooling_;
  std::size_t width_;
  bool causal_;
  std::size_t shared_tokens_ = 0;
  std::uint64_t total_tokens_ = 0;
  std::uint64_t tokens_read_ = 0;

  std::size_t next_passage_ = 0;
  std::size_t next_token_ = 0;
  bool awaits_state_ = false;  // the next piece continues one that has not come back
  model::State shared_;
  model::State unfinished_;
  std::vector<std::vector<float>> pooled_;
};

}  // namespace lockstep::engine
