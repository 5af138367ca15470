// The sampler's randomness, as a hash of the seed, the choice and every token so far. There is no
// stream of random numbers that a rewind or another request could advance.
#pragma once

#include <cstdint>

#include "kernels/split_mix.h"
#include "lockstep/token.h"

namespace lockstep::sampling {

class Candidates;

/// Changing anything here changes every sampled output.
class Noise {
 public:
  enum class Stream : std::uint64_t { draw = 1, xtc = 2 };

  void set_seed(std::int64_t seed) { seed_ = seed; }
  void set_choice(std::int64_t choice) { choice_ = choice; }
  void advance(Token token) { prefix_ = combine(prefix_, token); }

  /// Uniform in (0, 1).
  double uniform(Stream stream, Token token = 0) const;
  double gumbel(Token token) const;

  /// The slot with the largest logit plus Gumbel noise, which samples the candidates' softmax.
  std::size_t draw(Candidates& candidates) const;

 private:
  static std::uint64_t combine(std::uint64_t key, std::int64_t value) {
    auto bits = static_cast<std::uint64_t>(value);
    kernels::split_mix(key, bits);
    return bits;
  }

  std::uint64_t key(Stream stream) const;

  std::int64_t seed_ = 0;
  std::int64_t choice_ = 0;
  std::uint64_t prefix_ = 0;
};

}  // namespace lockstep::sampling
