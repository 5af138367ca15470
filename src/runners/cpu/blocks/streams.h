// Executes a model::StreamInput, which makes a block's input from the residual streams.
//
// In a model that saves streams, each row of x is followed by that token's saved streams, in the
// order of their numbers. So whatever moves a whole row moves them too.
#pragma once

#include <cstddef>
#include <vector>

#include "model/blueprint.h"
#include "runners/cpu/plan.h"
#include "runners/cpu/product.h"

namespace lockstep::cpu {

/// Makes `x` the stream with this number, and then zeros.
void save_stream(const Pass& pass, Rows x, std::size_t number);

/// Executes a model::StreamMix.
class StreamMixer {
 public:
  /// The streams that it reads must already be in the plan.
  StreamMixer(Plan& plan, const model::StreamMix& mix, std::size_t width);

  explicit operator bool() const { return !streams_.empty(); }

  /// `row` is a row of x. `out` must not be one of its streams.
  void apply(const kernels::Kernels& kernels, const float* row, float* out) const;

 private:
  const Vector& query_;
  std::vector<int> streams_;
  std::size_t width_;
};

class StreamReader {
 public:
  StreamReader(Plan& plan, const model::StreamInput& input, std::size_t width);

  explicit operator bool() const { return static_cast<bool>(own_); }
  /// What read() takes, the Input that it returns included.
  std::size_t scratch_bytes(std::size_t rows) const;

  /// The result after `norm`, which may be absent.
  Input read(const Pass& pass, Rows x, const Normaliser& norm) const;

 private:
  StreamMixer own_;
  StreamMixer message_;
  const Matrix& bottleneck_;
  const Matrix& gain_;
  const Matrix& forget_;
  std::size_t width_;
};

}  // namespace lockstep::cpu
