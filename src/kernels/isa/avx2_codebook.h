// Unpacks the types whose codebooks have at most 512 entries, for AVX2. Scalar loads take the
// indexes straight from the panel, four at a time, which is twice as fast as computing them in a
// vector and taking that apart.
#pragma once

#include "kernels/isa/unpack.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

constexpr bool has_small_codebook(TensorType type) {
  const formats::Codebook codebook = formats::codebook_of(type);
  return codebook.has_signs && codebook.index_bits <= 9;
}

template <TensorType kType>
class SmallCodebook {
 public:
  LOCKSTEP_INLINE SmallCodebook() {
    for (std::size_t i = 0; kIsFolded && i < kByteValues; i += kLanes) {
      const auto upper = load<Words>(kCodebook.entries + kByteValues + i);
      store(folded_ + i, load<Words>(kCodebook.entries + i) | upper << kFold);
    }
  }

  /// Does what unpack_groups() does.
  template <class Visit>
  LOCKSTEP_INLINE void unpack(const std::byte* block, std::size_t part, std::size_t row,
                              Visit visit) const {
    constexpr const std::uint8_t* levels = formats::levels_of(kType);
    const std::byte* words = block + kLayout.codes_at + part * kLayout.part_bytes + row * 4;
    const auto signs = load<Words>(words + kEntries / 4 * kWordStride);
    Words high{};
    if constexpr (kIsFolded) high = list_field<kEntries>(block + kLayout.shared_at + row * 4, part);
    __m128i halves[2][4];
    LOCKSTEP_UNROLL
    for (int i = 0; i < kEntries; ++i) {
      if (i % 4 == 0) {
        look_up(words + i / 4 * kWordStride, halves[0]);
        look_up(words + i / 4 * kWordStride + sizeof(__m128i), halves[1]);
      }
      auto entry = as<Words>(_mm256_set_m128i(halves[1][i % 4], halves[0][i % 4]));
      if constexpr (kIsFolded) entry >>= move_bits(high, i, kFold / 2, kFold);
      if constexpr (kCodebook.entry_values == 4) {
        // The byte shuffle ignores bits 4 to 6, where the other entry is.
        entry |= move_bits(signs, i / 2 + i % 2 * 4, 3, 0x08080808);
        visit(i, look_up_bytes(levels, entry));
      } else {
        entry = (kIsFolded ? entry & 0x33333333 : entry) | move_bits(signs, i, 3, 0x88888888);
        visit(2 * i, look_up_bytes(levels, entry & 0x0F0F0F0F));
        visit(2 * i + 1, look_up_bytes(levels, entry >> 4 & 0x0F0F0F0F));
      }
    }
  }

 private:
  static constexpr PanelLayout kLayout{kType};
  static constexpr formats::Codebook kCodebook = formats::codebook_of(kType);
  static constexpr int kEntries = kBlockColumns / kCodebook.entry_values;  // in a part
  static constexpr std::size_t kByteValues = 256;

  // The entries of IQ3_S and IQ2_XS leave half their bits free. With entry 256 + i put kFold bits
  // above entry i, an index's low byte finds both, and its ninth bit says how far to shift.
  static constexpr bool kIsFolded = kCodebook.index_bits == 9;
  static constexpr int kFold = kCodebook.entry_values == 4 ? 4 : 2;

  /// Byte `i` of each of four words is the index for that word's lane of `entries[i]`.
  template <int kLane = 0>
  LOCKSTEP_INLINE void look_up(const std::byte* words, __m128i (&entries)[4]) const {
    const std::uint32_t* table = kIsFolded ? folded_ : kCodebook.entries;
    const std::size_t word = load<std::uint32_t>(words + 4 * kLane);
    std::size_t upper = word >> 16;
    asm("" : "+r"(upper));  // so that each index takes one instruction
    const std::size_t indexes[] = {word & 0xFF, word >> 8 & 0xFF, upper & 0xFF, upper >> 8};
    LOCKSTEP_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto entry = static_cast<int>(table[indexes[i]]);
      entries[i] = pinned(kLane == 0 ? _mm_cvtsi32_si128(entry)
                                     : _mm_insert_epi32(entries[i], entry, kLane));
    }
    if constexpr (kLane < 3) look_up<kLane + 1>(words, entries);
  }

  std::uint32_t folded_[kByteValues];
};

}  // namespace lockstep::kernels::LOCKSTEP_ISA
