// The limits on a grammar's size and work, and the budget that enforces them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace lockstep::grammar {

constexpr std::size_t kMaxSourceBytes = std::size_t{16} << 20;
constexpr int kMaxWhitespace = 4096;
constexpr int kMaxDigits = 4096;

/// Of groups in GBNF or a pattern, and of schemas that apply to one value.
constexpr int kMaxNesting = 128;

/// The upper bound of a repeat that has none. Every other count is below it.
constexpr std::uint32_t kUnbounded = UINT32_MAX;

/// What one compilation may use, and what one mask or token may add to the caches.
constexpr std::size_t kMaxWorkBytes = std::size_t{256} << 20;
constexpr std::uint64_t kMaxWorkSteps = 40'000'000;

/// The parser's steps to get past one terminal, beyond a few for each node of the grammar. Only an
/// ambiguous grammar needs so many, and it needs more the longer the output grows.
constexpr std::uint64_t kMaxAmbiguitySteps = 50'000;

/// Counts memory and work, so that no grammar can take unbounded time or space.
class Budget {
 public:
  /// Starts another operation.
  void renew() {
    steps_ = 0;
    max_bytes_ = bytes_ + kMaxWorkBytes;
  }

  void spend(std::size_t steps) {
    steps_ += steps;
    if (steps_ > kMaxWorkSteps) {
      fail(ErrorKind::limit_exceeded, "the grammar is too complex: it needs more than {} steps",
           kMaxWorkSteps);
    }
  }

  /// Call it before changing anything, so that a refusal leaves every table whole.
  void charge(std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > max_bytes_) {
      fail(ErrorKind::limit_exceeded, "the grammar is too complex: it needs more than {} MiB",
           kMaxWorkBytes >> 20);
    }
  }

  std::uint64_t steps() const { return steps_; }
  std::size_t bytes() const { return bytes_; }

 private:
  std::uint64_t steps_ = 0;
  std::size_t bytes_ = 0;
  std::size_t max_bytes_ = kMaxWorkBytes;
};

}  // namespace lockstep::grammar
