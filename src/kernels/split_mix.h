// SplitMix64, the hash behind the sampler's noise, for scalars and vectors alike.
#pragma once

#include <cstdint>

namespace lockstep::kernels {

/// Replaces a counter, or each of a vector of them, by that output of SplitMix64 seeded with `key`.
template <class Counters>
inline __attribute__((always_inline)) void split_mix(std::uint64_t key, Counters& bits) {
  bits = key + (bits + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  bits ^= bits >> 31;
}

}  // namespace lockstep::kernels
