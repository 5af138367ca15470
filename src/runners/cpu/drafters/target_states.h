// How the target's hidden states reach a drafter: the fusion of several layers' states, and the
// state that one step leaves for the first token of the next.
#pragma once

#include <vector>

#include "runners/cpu/drafters/drafter.h"

namespace lockstep::cpu {

/// Executes a model::Fusion.
class Fuser {
 public:
  Fuser(Plan& plan, const model::Fusion& fusion);

  std::size_t scratch_bytes(std::size_t rows) const;
  /// Takes room for the states, which the target's step fills if these are among its taps.
  Taps take_taps(const Pass& own) const;
  /// Returns the fused rows. It overwrites the taps' states.
  Rows fuse(const Pass& own, const Taps& taps) const;

 private:
  std::vector<int> layers_;
  std::vector<const Normaliser*> tap_norms_;
  const Matrix& linear_;
  const Normaliser& norm_;
};

/// One row for each of a sequence's last positions, in a group of pages with a window. Unlike
/// recurrent state it lets a sequence be cut anywhere. After a deep cut one row is missing, which
/// costs the drafter a little accuracy and nothing else.
class CarriedRows {
 public:
  CarriedRows(Plan& plan, std::size_t width);

  /// Copies the row before the feed's row `index`, from `rows` or from an earlier step.
  void copy_previous(const FeedRows& feed, std::size_t index, Rows rows, float* out) const;
  /// Keeps the rows of the pass.
  void keep(const Pass& own, Rows rows) const;
  /// Keeps one row, as the feed's row `index`.
  void keep(const FeedRows& feed, std::size_t index, const float* row) const;

 private:
  float* at(const FeedRows& feed, std::size_t position) const;

  std::size_t width_;
  std::size_t group_;
};

/// Reads the tokens' embeddings before the target's step. The drafter's table may be in a file of
/// its own, and the target must not fail with that file, so what cannot be read is left as zeros.
void embed_before_step(const Network& network, const Pass& own, Rows out);

/// Runs `x` through as much of the network as its keys and values need.
void store_keys_and_values(const Network& network, const Pass& own, Rows x);

}  // namespace lockstep::cpu
