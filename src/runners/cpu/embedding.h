// Turns tokens and positions into what the first block reads.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/blueprint.h"
#include "runners/cpu/pass.h"
#include "runners/cpu/plan.h"

namespace lockstep::cpu {

/// The token table stays in the file: a pass reads one row for each token, and a copy in memory
/// would be a quarter of a small model. The per-layer table, which may be half of a model, and a
/// decoder's position table stay there too. An encoder's position table is small and in constant
/// use, so it is loaded.
class Embedding {
 public:
  Embedding(Plan& plan, const model::Blueprint& model);

  /// Writes a row for each token of the pass: its embedding with any adapters' terms, times the
  /// scale and after its norm, plus its type's, plus its position's. A media row stands in for the
  /// first of these terms. It borrows twice as much scratch as `out` takes.
  void embed(const Pass& pass, Rows out) const;

  /// Adds to `x` the part of each media row that follows this layer. See
  /// Blueprint::deepstack_layers.
  static void add_deepstack(const Pass& pass, std::size_t layer, Rows x);

  /// 0 for a model without per-layer inputs.
  std::size_t per_layer_width() const { return per_layer_ ? per_layer_.columns() : 0; }
  /// The value of Pass::per_layer, in the scratch.
  Rows per_layer_rows(const Pass& pass) const;
  std::size_t per_layer_bytes(std::size_t rows) const;

  /// The value of Pass::cos_sin, in the scratch.
  std::span<const Rows> rope_tables(const Pass& pass) const;
  std::size_t rope_table_bytes(std::size_t rows) const;

  /// A hash of the tables that stay in the file.
  std::uint64_t hash() const;

 private:
  void add_deltas(const kernels::Kernels& kernels, Mix mix, Token token, float* row) const;

  formats::Tensor tokens_;
  formats::Tensor positions_;
  formats::Tensor per_layer_;
  const std::vector<EmbeddingFactors>& factors_;
  std::size_t threads_;
  const Normaliser& norm_;
  const Vector& loaded_positions_;
  const Vector& types_;
  std::size_t second_type_;  // the row for the second text of a pair
  float scale_;
  bool tied_;
  std::vector<model::Rope> ropes_;
};

}  // namespace lockstep::cpu
