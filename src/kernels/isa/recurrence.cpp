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

// log(1 + e^x) is max(x, 0) + log(1 + u), where u = e^-|x| is at most 1. That logarithm is
// 2 atanh(z) for z = u / (2 + u), and eight terms of its series leave an error below 2e-9.
LOCKSTEP_INLINE Floats softplus(Floats x) {
  const Floats u = exp(x < 0.0F ? x : -x);
  const Floats z = u / (2.0F + u);
  const Floats square = z * z;
  Floats sum = splat(2.0F / 15);
  LOCKSTEP_UNROLL
  for (int odd = 13; odd > 0; odd -= 2) sum = fma(square, sum, splat(2 / static_cast<float>(odd)));
  return fma(z, sum, x > 0.0F ? x : Floats{});
}

// A decay below e^-40 counts as 0. Its products would often be denormal, and those are slow.
constexpr float kLeastDecayExponent = -40;

// A scan loads and stores each entry of the matrix once for this many tokens. With the vectors of a
// strip, they give enough chains of sums to hide the latency of a fused multiply-add.
constexpr std::size_t kScanVectors = kScanStrip / kLanes;
constexpr std::size_t kScanTokens = kScanVectors == 1 ? 4 : 2;

struct ScanSteps {
  float sizes[kMaxScanTokens];
  float decays[kMaxScanTokens];
};

// Takes the `kTokens` tokens from `from` into the strip that begins at the value `first`. An entry
// becomes fma(key, dt * value, entry * decay). A result starts as skip * value, and gains one fused
// multiply-add for each key in order. So `kTokens` changes no bit.
template <std::size_t kTokens>
LOCKSTEP_INLINE void scan_strip(const ScanToken* tokens, const ScanSteps& steps, std::size_t from,
                                const ScanHead& head, std::size_t first, float* strip) {
  ScanToken own[kTokens];  // copies, which no store can change
  const std::size_t key_size = head.key_size;
  Floats decay[kTokens];
  Floats change[kTokens][kScanVectors];
  Floats result[kTokens][kScanVectors];
  LOCKSTEP_UNROLL
  for (std::size_t t = 0; t < kTokens; ++t) {
    own[t] = tokens[from + t];
    decay[t] = splat(steps.decays[from + t]);
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kScanVectors; ++v) {
      const auto value = load<Floats>(own[t].value + first + v * kLanes);
      change[t][v] = value * steps.sizes[from + t];
      result[t][v] = value * head.skip;
    }
  }
  for (std::size_t i = 0; i < key_size; ++i, strip += kScanStrip) {
    // In a decode step the matrix comes from memory.
    prefetch(reinterpret_cast<const std::byte*>(strip), 64 * kCacheLine);
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kScanVectors; ++v) {
      auto entry = load<Floats>(strip + v * kLanes);
      LOCKSTEP_UNROLL
      for (std::size_t t = 0; t < kTokens; ++t) {
        entry = fma(splat(own[t].key[i]), change[t][v], entry * decay[t]);
        result[t][v] = fma(splat(own[t].query[i]), entry, result[t][v]);
      }
      store(strip + v * kLanes, entry);
    }
  }
  LOCKSTEP_UNROLL
  for (std::size_t t = 0; t < kTokens; ++t) {
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kScanVectors; ++v) {
      store(own[t].value + first + v * kLanes, result[t][v]);
    }
  }
}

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
    s.write(out, own.bias != nullptr ? sum + s.read(own.bias) : sum);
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

void selective_scan(const ScanToken* tokens, std::size_t count, const ScanHead& head,
                    float* matrix) {
  ScanSteps steps{};
  for (std::size_t i = 0; i < count; ++i) steps.sizes[i] = tokens[i].step;
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Floats size = softplus(load<Floats>(steps.sizes + i));
    // A damaged file may have a positive rate, which must stay within the domain of exp().
    const Floats exponent = min(splat(80.0F), size * head.decay_rate);
    store(steps.sizes + i, size);
    store(steps.decays + i, exponent < kLeastDecayExponent ? Floats{} : exp(exponent));
  }
  for (std::size_t first = 0; first < head.value_size; first += kScanStrip) {
    float* strip = matrix + first * head.key_size;
    std::size_t i = 0;
    for (; i + kScanTokens <= count; i += kScanTokens) {
      scan_strip<kScanTokens>(tokens, steps, i, head, first, strip);
    }
    for (; i < count; ++i) scan_strip<1>(tokens, steps, i, head, first, strip);
  }
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
