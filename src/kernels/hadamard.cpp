#include "kernels/hadamard.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace lockstep::kernels {
namespace {

// Every processor has vectors of four, so there is one version for all the instruction sets.
using FourFloats = float __attribute__((vector_size(16)));

// Without signs, a head's mean would gather in its first value. Value `i` is negated if bit
// `i % 64` is set in the first 64 bits of the fraction of pi.
constexpr std::array<float, 64> kHadamardSigns = [] {
  constexpr std::uint64_t bits = 0x243F6A8885A308D3;
  std::array<float, 64> signs{};
  for (std::size_t i = 0; i < signs.size(); ++i) signs[i] = (bits >> i & 1) != 0 ? -1.0F : 1.0F;
  return signs;
}();

FourFloats load_four(const float* from) {
  FourFloats four;
  std::memcpy(&four, from, sizeof four);
  return four;
}

void store_four(float* to, FourFloats four) { std::memcpy(to, &four, sizeof four); }

void apply_signs(float* x, std::size_t span) {
  const float factor = 1 / std::sqrt(static_cast<float>(span));
  for (std::size_t i = 0; i < span; i += 4) {
    store_four(x + i, load_four(x + i) * (load_four(&kHadamardSigns[i % 64]) * factor));
  }
}

// The distances 1 and 2.
FourFloats mix_within(FourFloats x) {
  x = __builtin_shufflevector(x, x, 1, 0, 3, 2) + x * FourFloats{1, -1, 1, -1};
  return __builtin_shufflevector(x, x, 2, 3, 0, 1) + x * FourFloats{1, 1, -1, -1};
}

void mix_pairs(float* x, std::size_t span) {
  for (float* at = x; at < x + span; at += 16) {
    const FourFloats a = mix_within(load_four(at));
    const FourFloats b = mix_within(load_four(at + 4));
    const FourFloats c = mix_within(load_four(at + 8));
    const FourFloats d = mix_within(load_four(at + 12));
    store_four(at, (a + b) + (c + d));
    store_four(at + 4, (a - b) + (c - d));
    store_four(at + 8, (a + b) - (c + d));
    store_four(at + 12, (a - b) - (c - d));
  }
  for (std::size_t distance = 16; distance < span; distance *= 2) {
    for (float* first = x; first < x + span; first += 2 * distance) {
      for (float* at = first; at < first + distance; at += 4) {
        const FourFloats a = load_four(at);
        const FourFloats b = load_four(at + distance);
        store_four(at, a + b);
        store_four(at + distance, a - b);
      }
    }
  }
}

}  // namespace

void hadamard(float* x, std::size_t count) {
  for (std::size_t span = 0; count > 0; x += span, count -= span) {
    span = std::bit_floor(count);
    apply_signs(x, span);
    mix_pairs(x, span);
  }
}

void undo_hadamard(float* x, std::size_t count) {
  for (std::size_t span = 0; count > 0; x += span, count -= span) {
    span = std::bit_floor(count);
    mix_pairs(x, span);
    apply_signs(x, span);
  }
}

}  // namespace lockstep::kernels
