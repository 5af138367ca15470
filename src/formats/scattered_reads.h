// Bounds the memory that reading parts of transposed matrices takes.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace lockstep::formats {

/// All the bytes of a matrix whose transposition is being read.
using HeldSource = std::shared_ptr<const std::vector<std::byte>>;

/// A transposed tensor holds its source until all its rows have been read, which suits one pass
/// over it. A reader that skips or repeats rows would leave every source that it touches in memory.
/// So while one of these lives, its thread holds the last source in `held`, and the tensor holds
/// none. Threads that read one tensor at the same time share its source.
class ScatteredReads {
 public:
  explicit ScatteredReads(HeldSource& held);
  ~ScatteredReads();
  ScatteredReads(const ScatteredReads&) = delete;
  ScatteredReads& operator=(const ScatteredReads&) = delete;

  /// Where the calling thread holds a source, or null if none of these lives there.
  static HeldSource* holder();

 private:
  HeldSource* outer_holder_;
};

}  // namespace lockstep::formats
