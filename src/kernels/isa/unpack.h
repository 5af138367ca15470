// Reads a quantised panel. A part is 32 columns of a block, and `row` is the first of one
// vector of outputs.
#pragma once

#include "kernels/simd/dot.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

/// A group's four fields, each moved to bit kAt of its byte.
template <int kBits, int kAt>
LOCKSTEP_INLINE Words plane_field(const std::byte* plane, int group) {
  const auto word = load<Words>(plane + group % kBits * kPanelRows * 4);
  const int down = group / kBits * kBits - kAt;
  return (down >= 0 ? word >> down : word << -down) & (((1U << kBits) - 1) << kAt) * 0x01010101U;
}

/// The unsigned codes of four columns.
template <TensorType kType>
LOCKSTEP_INLINE Words unpack_group(const std::byte* block, std::size_t part, std::size_t row,
                                   int group) {
  constexpr PanelLayout layout{kType};
  const std::byte* low = block + layout.codes_at + part * layout.part_bytes + row * 4;
  Words fields = plane_field<layout.low_bits, 0>(low, group);
  if constexpr (layout.high_bits > 0) {
    const std::byte* high = low + layout.low_bits * kPanelRows * 4;
    fields |= plane_field<layout.high_bits, layout.low_bits>(high, group);
  }
  return layout.form.has_levels ? look_up_bytes(formats::kIq4Levels, fields) : fields;
}

/// The factors of the block's `run`th run of columns. Sets `minimum` only if the type has one.
template <TensorType kType>
LOCKSTEP_INLINE void unpack_scales(const std::byte* block, std::size_t run, std::size_t row,
                                   Floats& scale, Floats& minimum) {
  constexpr PanelLayout layout{kType};
  scale = load_f16(block + row * 2);
  if constexpr (layout.form.has_minimum) minimum = load_f16(block + (kPanelRows + row) * 2);
  if constexpr (layout.parts > 1) {
    const std::byte* at = block + run * kPanelRows + row;
    const Ints sub_scale = load_i8(at + layout.sub_scales_at);
    scale *= to_floats(layout.nibble_scales ? sub_scale & 15 : sub_scale);
    if constexpr (layout.form.has_minimum) {
      minimum *= to_floats(layout.nibble_scales ? sub_scale >> 4 & 15
                                                : load_i8(at + layout.sub_minimums_at));
    }
  }
}

/// Prefetches one part's worth of bytes, `ahead` bytes past this part.
template <TensorType kType>
LOCKSTEP_INLINE void prefetch_part(const std::byte* block, std::size_t part, std::size_t ahead) {
  constexpr PanelLayout layout{kType};
  constexpr std::size_t lines = divide_up(layout.block_bytes, layout.parts * kCacheLine);
  LOCKSTEP_UNROLL
  for (std::size_t line = 0; line < lines; ++line) {
    prefetch(block, ahead + (part * lines + line) * kCacheLine);
  }
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
