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
#if defined(__ARM_FEATURE_DOTPROD)
  // NEON shifts bytes, so their top field needs no mask.
  if (kAt == 0 && down + kBits == 8) return as<Words>(as<uint8x16_t>(word) >> down);
#endif
  return (down >= 0 ? word >> down : word << -down) & (((1U << kBits) - 1) << kAt) * 0x01010101U;
}

/// Field `index` of a list of fields, with the fields that follow it in its word still above it.
template <int kBits>
LOCKSTEP_INLINE Words list_field(const std::byte* list, std::size_t index) {
  return load<Words>(list + index * kBits / 32 * kWordStride) >> (index * kBits % 32);
}

/// Moves bit `from` of each word to bit `to`, and then applies `mask`.
LOCKSTEP_INLINE Words move_bits(Words words, int from, int to, std::uint32_t mask) {
  return (from >= to ? words >> (from - to) : words << (to - from)) & mask;
}

/// Calls `visit(group, levels)` for the groups of a part of a codebook type.
template <TensorType kType, class Visit>
LOCKSTEP_INLINE void look_up_groups(const std::byte* block, std::size_t part, std::size_t row,
                                    Visit visit) {
  constexpr PanelLayout layout{kType};
  constexpr formats::Codebook codebook = formats::codebook_of(kType);
  constexpr const std::uint8_t* levels = formats::levels_of(kType);
  constexpr int entries = kBlockColumns / codebook.entry_values;
  constexpr int high_bits = codebook.index_bits - 8;
  const std::byte* words = block + layout.codes_at + part * layout.part_bytes + row * 4;
  Words high{};
  Words signs{};
  if constexpr (high_bits > 0) {
    high = list_field<entries * high_bits>(block + layout.shared_at + row * 4, part);
  }
  if constexpr (codebook.has_signs) signs = load<Words>(words + entries / 4 * kWordStride);
  LOCKSTEP_UNROLL
  for (int i = 0; i < entries; ++i) {
    const Words index = (list_field<8>(words, i) & 0xFF) |
                        move_bits(high, i * high_bits, 8, ((1U << high_bits) - 1) << 8);
    const Words entry = look_up_words(codebook.entries, index);
    if constexpr (codebook.entry_values == 4) {
      visit(i, look_up_bytes(levels, entry | move_bits(signs, i / 2 + i % 2 * 4, 3, 0x08080808)));
    } else {
      const Words codes = entry | move_bits(signs, i, 3, 0x88888888);
      visit(2 * i, look_up_bytes(levels, codes & 0x0F0F0F0F));
      visit(2 * i + 1, look_up_bytes(levels, codes >> 4 & 0x0F0F0F0F));
    }
  }
}

/// A group of TQ1_0. Multiplying a fraction by 3 drops its first digit and keeps the flipped top
/// bit, with which comparing signed bytes tells in which third the fraction lies.
LOCKSTEP_INLINE Words ternary_group(const std::byte* block, std::size_t part, std::size_t row,
                                    std::size_t group) {
  using Bytes = std::uint8_t __attribute__((vector_size(sizeof(Words))));
  using SignedBytes = std::int8_t __attribute__((vector_size(sizeof(Words))));
  constexpr PanelLayout layout{TensorType::tq1_0};
  static constexpr std::uint8_t powers[kDigitsInByte] = {1, 3, 9, 27, 81};
  const bool is_shared = group >= kDigitsInByte;
  const std::size_t place = is_shared ? 3 * part + group - kDigitsInByte : 0;
  const std::size_t at = is_shared ? layout.shared_at + place / kDigitsInByte * kWordStride
                                   : layout.codes_at + part * kWordStride;
  const std::uint8_t power = powers[is_shared ? place % kDigitsInByte : group];
  const auto fractions = as<SignedBytes>(load<Bytes>(block + at + row * 4) * power);
  // A comparison that holds is -1.
  return as<Words>(-as<SignedBytes>(fractions > 85 - 128) - as<SignedBytes>(fractions > 170 - 128));
}

/// A group of a type that is stored as planes.
template <TensorType kType>
LOCKSTEP_INLINE Words plane_group(const std::byte* block, std::size_t part, std::size_t row,
                                  int group) {
  constexpr PanelLayout layout{kType};
  constexpr const std::uint8_t* levels = formats::levels_of(kType);
  const std::byte* low = block + layout.codes_at + part * layout.part_bytes + row * 4;
  if constexpr (kType == TensorType::q1_0) return plane_field<1, 1>(low, group);
  Words fields = plane_field<layout.low_bits, 0>(low, group);
  if constexpr (layout.high_bits > 0) {
    const std::byte* high = low + layout.low_bits * kPanelRows * 4;
#if defined(__ARM_FEATURE_DOTPROD)
    if constexpr (layout.low_bits == 4) {
      // One instruction shifts half of a byte and puts it beside the other half.
      const auto nibbles = load<uint8x16_t>(low + group % 4 * kWordStride);
      const auto at_bottom = as<uint8x16_t>(plane_field<layout.high_bits, 0>(high, group));
      const auto in_place = as<uint8x16_t>(plane_field<layout.high_bits, 4>(high, group));
      return as<Words>(group < 4 ? vsliq_n_u8(nibbles, at_bottom, 4)
                                 : vsriq_n_u8(in_place, nibbles, 4));
    }
#endif
    fields |= plane_field<layout.high_bits, layout.low_bits>(high, group);
  }
  return layout.form.has_levels() ? look_up_bytes(levels, fields) : fields;
}

/// Calls `visit(group, levels)` with the unsigned levels of each four columns of a part.
template <TensorType kType, class Visit>
LOCKSTEP_INLINE void unpack_groups(const std::byte* block, std::size_t part, std::size_t row,
                                   Visit visit) {
  if constexpr (formats::block_form(kType).scales == formats::Scales::odd) {
    look_up_groups<kType>(block, part, row, visit);
  } else {
    LOCKSTEP_UNROLL
    for (int group = 0; group < kGroupsInPart; ++group) {
      if constexpr (kType == TensorType::tq1_0) {
        visit(group, ternary_group(block, part, row, group));
      } else {
        visit(group, plane_group<kType>(block, part, row, group));
      }
    }
  }
}

/// The factors of the block's `run`th run of columns. Sets `minimum` only if the type has one.
/// Both are exact, except that MXFP4's two subnormal scales count as zero. Quantisers give them to
/// blocks of zeros, and some processors multiply subnormals very slowly.
template <TensorType kType>
LOCKSTEP_INLINE void unpack_scales(const std::byte* block, std::size_t run, std::size_t row,
                                   Floats& scale, Floats& minimum) {
  using formats::Scales;
  constexpr PanelLayout layout{kType};
  if constexpr (layout.form.has_scale()) scale = load_f16(block + row * 2);
  if constexpr (layout.form.has_minimum) minimum = load_f16(block + (kPanelRows + row) * 2);
  if constexpr (layout.form.scales == Scales::nested) {
    const std::byte* at = block + run * kPanelRows + row;
    const Ints sub_scale = load_i8(at + layout.sub_scales_at);
    scale *= to_floats(layout.nibble_scales ? sub_scale & 15 : sub_scale);
    if constexpr (layout.form.has_minimum) {
      minimum *= to_floats(layout.nibble_scales ? sub_scale >> 4 & 15
                                                : load_i8(at + layout.sub_minimums_at));
    }
  } else if constexpr (layout.form.scales == Scales::odd) {
    constexpr float unit = formats::codebook_of(kType).unit;
    const Words stored = list_field<4>(block + layout.sub_scales_at + row * 4, run) & 15;
    scale *= fma(to_floats(as<Ints>(stored)), splat(2 * unit), splat(unit));
  } else if constexpr (layout.form.scales == Scales::e8m0) {
    const Ints exponent = (load_i8(block + run * kPanelRows + row) & 0xFF) - 1;
    scale = as<Floats>((exponent > 0 ? exponent : Ints{}) << 23);
  } else if constexpr (layout.form.scales == Scales::e4m3) {
    const Ints stored = load_i8(block + run * kPanelRows + row);
    scale = stored < 8 ? to_floats(stored) * 0x1p-10F : as<Floats>((stored << 20) + (119 << 23));
  }
}

enum class Prefetch { to_second_level, to_both_levels };

/// On Intel's cores, a load from the second-level cache needs one of the few buffers that
/// prefetches from memory keep full, so the arithmetic waits for it. A loop that is bound by memory
/// therefore prefetches twice there: from memory to the second level, and later from there to the
/// first. An AMD core only loses by that, and so does any loop that is bound by its arithmetic.
LOCKSTEP_INLINE Prefetch prefetch_when_memory_bound() {
#if defined(__x86_64__)
  if (__builtin_cpu_is("intel")) return Prefetch::to_both_levels;
#endif
  return Prefetch::to_second_level;
}

/// Prefetches one part's worth of bytes, `ahead` bytes past this part, or one of kShares equal
/// shares of them.
template <TensorType kType, std::size_t kShares = 1>
LOCKSTEP_INLINE void prefetch_part(const std::byte* block, std::size_t part, std::size_t ahead,
                                   Prefetch levels = Prefetch::to_second_level,
                                   std::size_t share = 0) {
  constexpr std::size_t kNearBytes = 1536;
  constexpr PanelLayout layout{kType};
  constexpr std::size_t lines = divide_up(layout.block_bytes, layout.parts * kCacheLine);
  constexpr std::size_t bytes = divide_up(lines, kShares) * kCacheLine;
  const std::byte* first = block + (part * lines + share * (lines / kShares)) * kCacheLine;
  LOCKSTEP_UNROLL
  for (std::size_t at = 0; at < bytes; at += kCacheLine) {
    prefetch(first, ahead + at);
    if (levels == Prefetch::to_both_levels) __builtin_prefetch(first + kNearBytes + at);
  }
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
