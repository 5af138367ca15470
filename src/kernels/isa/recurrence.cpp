// The steps of recurrent layers. Each takes one token at a time, so that the bits do not depend on
// where a chunk begins.

#include "kernels/isa/entries.h"
#include "kernels/simd/simd.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

// A strip of a head's matrix stays in the first-level cache while all the tokens pass. Two vectors
// give the four chains of sums that hide the latency of a fused multiply-add.
constexpr std::size_t kStripVectors = 2;

struct Strip {
  float* values;  // [key_size][kPanelRows], of which it uses kStripVectors vectors
  std::size_t key_size;

  LOCKSTEP_INLINE float* at(std::size_t key, std::size_t v) const {
    return values + key * kPanelRows + v * kLanes;
  }

  // In a decode step the matrix comes from memory. Each pass fetches half of the next panel.
  LOCKSTEP_INLINE void prefetch_next(std::size_t half, std::size_t key) const {
    prefetch(reinterpret_cast<const std::byte*>(values + key_size * kPanelRows),
             (half * key_size + key) * kCacheLine);
  }

  /// recalled = key S.
  LOCKSTEP_INLINE void recall(const float* key, Floats (&recalled)[kStripVectors]) const {
    for (std::size_t i = 0; i < key_size; ++i) {
      prefetch_next(0, i);
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < kStripVectors; ++v) {
        recalled[v] = fma(splat(key[i]), load<Floats>(at(i, v)), recalled[v]);
      }
    }
  }

  /// Takes in a token, given what its key recalls, and in the same pass recalls for the next key.
  LOCKSTEP_INLINE void update(const DeltaToken& token, std::size_t first, const float* next_key,
                              Floats (&recalled)[kStripVectors]) const {
    const Floats decay = splat(token.decay);
    const float* key = token.key;
    const float* query = token.query;
    Floats change[kStripVectors];
    Floats result[kStripVectors] = {};
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kStripVectors; ++v) {
      const auto value = load<Floats>(token.value + first + v * kLanes);
      change[v] = (value - decay * recalled[v]) * token.strength;
      recalled[v] = Floats{};
    }
    for (std::size_t i = 0; i < key_size; ++i) {
      prefetch_next(1, i);
      const Floats factors[] = {splat(key[i]), splat(query[i]), splat(next_key[i])};
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < kStripVectors; ++v) {
        const Floats entry = fma(factors[0], change[v], load<Floats>(at(i, v)) * decay);
        store(at(i, v), entry);
        result[v] = fma(factors[1], entry, result[v]);
        recalled[v] = fma(factors[2], entry, recalled[v]);
      }
    }
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kStripVectors; ++v) {
      store(token.value + first + v * kLanes, result[v]);
    }
  }
};

}  // namespace

void multiply(const float* x, const float* factor, std::size_t count, float* out) {
  for_each_stretch(count,
                   [=](Stretch s) LOCKSTEP_LAMBDA { s.write(out, s.read(x) * s.read(factor)); });
}

void convolve(const Taps& taps, const float* x, std::size_t count, float* history, float* out) {
  const Taps own = taps;  // which no store can change
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    Floats later = s.read(x);
    Floats sum = later * s.read(own.weights + (own.count - 1) * own.stride);
    for (std::size_t tap = own.count - 1; tap-- > 0;) {
      const Floats earlier = s.read(history + tap * count);
      sum = fma(earlier, s.read(own.weights + tap * own.stride), sum);
      s.write(history + tap * count, later);
      later = earlier;
    }
    s.write(out, sum);
  });
}

void apply_delta_rule(const DeltaToken* tokens, std::size_t count, std::size_t key_size,
                      std::size_t value_size, float* matrix) {
  for (std::size_t first = 0; first < value_size; first += kStripVectors * kLanes) {
    const Strip strip{matrix + first / kPanelRows * key_size * kPanelRows + first % kPanelRows,
                      key_size};
    Floats recalled[kStripVectors] = {};
    strip.recall(tokens[0].key, recalled);
    for (std::size_t i = 0; i < count; ++i) {
      strip.update(tokens[i], first, tokens[i + 1 < count ? i + 1 : i].key, recalled);
    }
  }
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
