// Operations on one row at a time.

#include "kernels/isa/entries.h"
#include "kernels/simd/simd.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

// x times the normal distribution function, which is the sigmoid of an odd function of x. The
// polynomial is a least-maximum-error fit of that, and leaves the product within 1e-7.
LOCKSTEP_INLINE Floats gelu(Floats x) {
  const Floats square = x * x;
  Floats sum = fma(square, splat(3.62785439e-9F), splat(-2.67566392e-7F));
  sum = fma(square, sum, splat(7.94814144e-6F));
  sum = fma(square, sum, splat(-1.10546773e-4F));
  sum = fma(square, sum, splat(-6.6053404e-5F));
  sum = fma(square, sum, splat(0.0726682982F));
  return times_sigmoid(x, x * fma(square, sum, splat(1.59576854F)));
}

LOCKSTEP_INLINE Floats apply(Function function, Floats x) {
  if (function == Function::gelu) return gelu(x);
  if (function == Function::silu) return times_sigmoid(x, x);
  if (function == Function::sigmoid) return times_sigmoid(splat(1.0F), x);
  if (function == Function::relu_squared) return x < 0.0F ? Floats{} : x * x;
  // (1 + tanh u) / 2 is the sigmoid of 2u, and 2u = 2 sqrt(2 / pi) (x + 0.044715 x^3).
  return times_sigmoid(x, x * fma(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

LOCKSTEP_INLINE Floats capped(Floats x, float cap) {
  return fma(times_sigmoid(splat(1.0F), x * (2 / cap)), splat(2 * cap), splat(-cap));
}

}  // namespace

void store_tile(const float* tile, std::size_t rows, const float* bias, bool accumulate, float* out,
                std::size_t stride) {
  for (std::size_t row = 0; row < rows; ++row, tile += kPanelRows, out += stride) {
    LOCKSTEP_UNROLL
    for (std::size_t i = 0; i < kPanelRows; i += kLanes) {
      auto value = load<Floats>(tile + i);
      if (bias != nullptr) value += load<Floats>(bias + i);
      if (accumulate) value += load<Floats>(out + i);
      store(out + i, value);
    }
  }
}

void activate(Function function, const float* x, const float* factor, std::size_t count,
              float* out) {
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    const Floats value = apply(function, s.read(x));
    s.write(out, factor != nullptr ? value * s.read(factor) : value);
  });
}

void activate_gated(const Activation& activation, const float* gate, const float* up,
                    std::size_t count, float* out) {
  const float gate_bound = activation.gate_bound;
  const float up_bound = activation.up_bound;
  const float slope = activation.slope;
  if (activation.function == Function::clamped_swiglu) {
    for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
      const Floats g = min(splat(gate_bound), s.read(gate));
      const Floats u = max(splat(-up_bound), min(splat(up_bound), s.read(up)));
      s.write(out, times_sigmoid(g, g * slope) * (u + 1.0F));
    });
  } else if (activation.function == Function::capped_swiglu) {
    for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
      const Floats g = s.read(gate);
      s.write(out, times_sigmoid(capped(g, gate_bound), g * slope) * capped(s.read(up), up_bound));
    });
  } else {
    activate(activation.function, gate, up, count, out);
  }
}

void scale(float factor, std::size_t count, float* x) {
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA { s.write(x, s.read(x) * factor); });
}

void soft_cap(float cap, std::size_t count, float* x) {
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA { s.write(x, capped(s.read(x), cap)); });
}

void add_scaled(const float* x, float scale, std::size_t count, float* out) {
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    s.write(out, fma(s.read(x), splat(scale), s.read(out)));
  });
}

float dot(const float* x, const float* y, std::size_t count) {
  return ordered_sum(count, [=](Stretch s) LOCKSTEP_LAMBDA { return s.read(x) * s.read(y); });
}

void normalise(const float* x, std::size_t count, bool centre, float epsilon, const float* weight,
               const float* bias, float* out) {
  const auto size = static_cast<float>(count);
  const float mean =
      centre ? ordered_sum(count, [=](Stretch s) LOCKSTEP_LAMBDA { return s.read(x); }) / size : 0;
  const float squares = ordered_sum(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    const Floats deviation = s.read(x) - mean;
    return deviation * deviation;
  });
  const float scale = 1 / __builtin_sqrtf(squares / size + epsilon);
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    const Floats value = (s.read(x) - mean) * scale * s.read(weight);
    s.write(out, bias != nullptr ? value + s.read(bias) : value);
  });
}

void rotate(float* x, std::size_t pairs, bool adjacent, const float* cos_sin) {
  const float* sines = cos_sin + 2 * pairs;
  if (adjacent) {
    using Pairs = std::uint64_t __attribute__((vector_size(sizeof(Floats))));
    for_each_stretch(2 * pairs, [=](Stretch s) LOCKSTEP_LAMBDA {
      const Floats own = s.read(x);
      const auto partner = as<Floats>(as<Pairs>(own) << 32 | as<Pairs>(own) >> 32);
      s.write(x, fma(partner, s.read(sines), own * s.read(cos_sin)));
    });
    return;
  }
  for_each_stretch(pairs, [=](Stretch s) LOCKSTEP_LAMBDA {
    const Floats a = s.read(x);
    const Floats b = s.read(x + pairs);
    s.write(x, fma(b, s.read(sines), a * s.read(cos_sin)));
    s.write(x + pairs, fma(a, s.read(sines + pairs), b * s.read(cos_sin + pairs)));
  });
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
