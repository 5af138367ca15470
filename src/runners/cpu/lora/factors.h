// The LoRA adapters' weights in memory, repacked for the kernels.
//
// A decoding step is bound by the bytes that it reads, so a delta is stored as coarsely as the
// matrix that it changes allows: as Q8_0 beside a quantised matrix, as F32 beside an F32 one, and
// otherwise as F16. Nothing is padded to whole panels.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "kernels/kernels.h"
#include "model/blueprint.h"
#include "os/memory.h"
#include "os/thread_pool.h"

namespace lockstep::cpu {

/// Up to 32 ranks of a delta. A delta of a higher rank is several of these, one after another.
struct Factors {
  int adapter = 0;
  formats::TensorType type = formats::TensorType::f32;
  std::size_t rank = 0;
  /// The columns of `a` are cut into parts of this many, which lie one above another in one panel.
  /// So a rank of 16 has two parts, and row `16 + i` of the panel is the second half of row `i`.
  std::size_t part_columns = 0;
  std::size_t b_panel_bytes = 0;
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;  // panels, as Kernels::add_thin_product takes them
  /// The delta's scale, times the powers of two that `a` and `b` were divided by. It is 0 if the
  /// delta changes nothing.
  float scale = 0;
};

/// All that the adapters add to one matrix.
struct MatrixFactors {
  std::size_t index = 0;     // among the matrices that have any
  std::vector<Factors> all;  // in the order of the adapters

  std::span<const Factors> of(int adapter) const;
};

/// What an adapter adds to the token embedding. A pass reads few of its values, so they are floats.
struct EmbeddingFactors {
  int adapter = 0;
  std::size_t rank = 0;
  float scale = 0;
  std::vector<float> a;  // [rank, width]
  std::vector<float> b;  // [tokens, rank]
};

/// As with Weights, what add() returns has its values set by load().
class FactorStore {
 public:
  /// Null if the matrix has no deltas.
  const MatrixFactors* add(const model::Linear& linear);
  const std::vector<EmbeddingFactors>& add_embedding(const std::vector<model::Delta>& deltas);

  std::size_t bytes() const { return matrix_bytes_ + embedding_bytes_; }
  std::size_t matrices() const { return matrices_.size(); }
  /// The most Factors that one matrix has, over all the adapters.
  std::size_t most_per_matrix() const { return most_per_matrix_; }

  /// The most columns of a matrix that has any.
  std::size_t most_columns() const { return most_columns_; }

  void load(const kernels::Kernels& kernels, ThreadPool& pool);

 private:
  /// A delta, and the Factors that it becomes.
  struct Source {
    model::Delta delta;
    std::span<Factors> factors;
  };

  std::deque<MatrixFactors> matrices_;
  std::deque<std::vector<EmbeddingFactors>> embeddings_;
  std::vector<Source> sources_;
  std::vector<std::pair<model::Delta, EmbeddingFactors*>> embedding_sources_;
  std::size_t matrix_bytes_ = 0;
  std::size_t embedding_bytes_ = 0;
  std::size_t most_per_matrix_ = 0;
  std::size_t most_columns_ = 0;
  Memory memory_;
};

}  // namespace lockstep::cpu
