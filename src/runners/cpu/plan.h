#pragma once

#include <cstdint>

#include "base/hash.h"
#include "runners/cpu/native_runner.h"
#include "runners/cpu/state/sequence.h"
#include "runners/cpu/weights.h"

namespace lockstep::cpu {

/// What the parts of a network ask for as they are built. Nothing is read or allocated until the
/// plan is complete, so its sizes are also the answer to "would this fit?".
struct Plan {
  NativeOptions options;  // with the context length filled in
  int threads = 1;
  Weights weights;
  StateLayout state;
  std::uint64_t settings_hash = 0;

  std::size_t max_rows() const { return options.max_step_tokens; }

  /// Records numbers that change the results but are in no weight, for Runner::identity().
  template <class... Numbers>
  void depends_on(Numbers... numbers) {
    const double values[] = {static_cast<double>(numbers)...};
    settings_hash = hash_bytes(std::as_bytes(std::span(values)), settings_hash);
  }
};

}  // namespace lockstep::cpu
