// Vectors as wide as the instruction set being compiled. Their operators work lane by lane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace lockstep::kernels::LOCKSTEP_ISA {

#if defined(__AVX512F__)
constexpr std::size_t kLanes = 16;
constexpr std::size_t kRegisters = 32;
#elif defined(__AVX2__)
constexpr std::size_t kLanes = 8;
constexpr std::size_t kRegisters = 16;
#elif defined(__ARM_FEATURE_DOTPROD)
constexpr std::size_t kLanes = 4;
constexpr std::size_t kRegisters = 32;
#else
constexpr std::size_t kLanes = 4;
constexpr std::size_t kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(kLanes * 4)));
using Ints = std::int32_t __attribute__((vector_size(kLanes * 4)));
using Words = std::uint32_t __attribute__((vector_size(kLanes * 4)));
using Shorts = std::int16_t __attribute__((vector_size(kLanes * 4)));  // two to a lane

// Vectors stay in registers only if every helper is inlined and every short loop unrolled.
#define LOCKSTEP_INLINE inline __attribute__((always_inline))
#define LOCKSTEP_LAMBDA __attribute__((always_inline))
#if defined(LOCKSTEP_SANITIZED)
#define LOCKSTEP_UNROLL  // instrumenting every copy takes minutes, and checks nothing more
#else
#define LOCKSTEP_UNROLL _Pragma("GCC unroll 32")
#endif

template <class Value>
LOCKSTEP_INLINE Value load(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
LOCKSTEP_INLINE void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

/// The same bits as another vector type.
template <class To, class From>
LOCKSTEP_INLINE To as(From from) {
  return reinterpret_cast<To>(from);
}

/// The same vector, computed here and in a register. GCC would otherwise reorder a chain of integer
/// sums, or do their arithmetic before a broadcast, and both cost more than they save.
template <class Vector>
LOCKSTEP_INLINE Vector pinned(Vector vector) {
#if defined(__AVX2__)
  asm("" : "+v"(vector));
#endif
  return vector;
}

LOCKSTEP_INLINE Floats splat(float value) { return value - Floats{}; }
LOCKSTEP_INLINE Ints splat(std::int32_t value) { return value - Ints{}; }
LOCKSTEP_INLINE Floats to_floats(Ints ints) { return __builtin_convertvector(ints, Floats); }

}  // namespace lockstep::kernels::LOCKSTEP_ISA
