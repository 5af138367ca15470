// The weights in memory, repacked for the kernels.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "model/blueprint.h"
#include "os/memory.h"
#include "os/thread_pool.h"
#include "runners/cpu/lora/factors.h"

namespace lockstep::cpu {

/// A small tensor as floats, padded with zeros to whole panels. Null if the model lacks it.
struct Vector {
  const float* values = nullptr;
};

/// A weight matrix in panels (see kernels/layout.h). Rows past the last are zeros.
struct Matrix {
  formats::TensorType type = formats::TensorType::f32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t panel_bytes = 0;
  const std::byte* data = nullptr;
  Vector bias;
  float scale = 1;                          // multiplies the product, before the bias is added
  const MatrixFactors* factors = nullptr;   // null if no adapter changes it
  const formats::Tensor* stored = nullptr;  // set, and `data` is not, if it stays in the file

  std::size_t panels() const { return kernels::divide_up(rows, kernels::kPanelRows); }
  std::size_t bytes() const { return panels() * panel_bytes; }
};

struct Normaliser {
  std::size_t width = 0;  // 0 if the model lacks it
  bool centre = false;
  float epsilon = 0;
  Vector weight;
  Vector bias;

  explicit operator bool() const { return width > 0; }
  void apply(const kernels::Kernels& kernels, const float* x, float* out) const {
    kernels.normalise(x, width, centre, epsilon, weight.values, bias.values, out);
  }
};

/// Orders the huge pages that start among `bytes` by the memory node that each should be on. Equal
/// parts of the list then go to the nodes in turn. `matrices` are in the order of their addresses.
///
/// A product gives its first panels to the first node's threads, and so on. So a large matrix is
/// cut among the nodes in the same way. Pages of small ones go round the nodes, which spreads the
/// load.
std::vector<std::byte*> pages_by_node(std::span<std::byte> bytes,
                                      const std::deque<Matrix>& matrices, int nodes);

/// All the weights, in one block and in the order of add(). A decode step that uses them in that
/// order is one stream through memory. What add() returns has its pointers set by load().
class Weights {
 public:
  /// Where a matrix is kept. Its bias and its adapters are in memory either way.
  enum class Home { memory, file };

  // A part that the model lacks leaves no trace, so a new optional tensor changes no model's hash.
  const Matrix& add(const model::Linear& linear, Home home = Home::memory);
  const Normaliser& add(const model::Norm& norm);
  const Vector& add(const formats::Tensor& tensor);

  // State files give a few optional parts a fixed slot in the hash, which is blank if the part is
  // absent. These are for those parts alone.
  const Matrix& add_to_slot(const model::Linear& linear, Home home = Home::memory);
  const Normaliser& add_to_slot(const model::Norm& norm);

  /// The adapters' weights. They are loaded with the rest, but are in neither bytes() nor hash().
  FactorStore& factors() { return factors_; }
  const FactorStore& factors() const { return factors_; }

  /// In memory.
  std::size_t bytes() const { return matrix_bytes_ + vector_floats_ * sizeof(float); }

  /// It holds the pool for one batch at a time, so other models go on while this one loads.
  void load(const kernels::Kernels& kernels, ThreadPool& pool,
            const std::function<void(double)>& on_progress);

  /// A hash of the values, types and shapes, which is the same wherever the matrices are kept. It
  /// reads those that stay in the file.
  std::uint64_t hash(const kernels::Kernels& kernels, ThreadPool& pool, bool reads_uncached) const;

 private:
  void add_vector(const formats::Tensor& tensor, Vector& target);
  void load_vectors();
  std::vector<std::uint64_t> hash_pieces(ThreadPool& pool) const;
  std::vector<std::uint64_t> hash_pieces_with_stored(const kernels::Kernels& kernels,
                                                     ThreadPool& pool, bool reads_uncached) const;

  std::deque<Matrix> matrices_;
  std::map<int, const Matrix*> shared_;  // by model::Linear::identity
  std::deque<Normaliser> normalisers_;
  std::deque<Vector> vectors_;
  std::vector<formats::Tensor> matrix_sources_;  // empty for a matrix that stays in the file
  std::deque<formats::Tensor> stored_;
  std::vector<std::pair<formats::Tensor, Vector*>> vector_sources_;
  std::size_t matrix_bytes_ = 0;
  std::size_t vector_floats_ = 0;
  Memory memory_;  // the matrices, then the vectors
  FactorStore factors_;
};

}  // namespace lockstep::cpu
