#include "kernels/scalar_pack.h"

#include <cstdint>
#include <cstring>

namespace lockstep::kernels {
namespace {

// Writes word `index` of one row, whose word 0 is at `words`.
void put_word(std::byte* words, std::size_t index, std::uint32_t word) {
  std::memcpy(words + index * kWordStride, &word, sizeof word);
}

// Writes `field(0)` to `field(count - 1)`, which fill whole words, as one row of a list of fields.
template <class Field>
void put_fields(std::byte* words, std::size_t count, int bits, Field field) {
  for (std::size_t index = 0, i = 0; bits > 0 && i < count; ++index) {
    std::uint32_t word = 0;
    for (int at = 0; at < 32; at += bits) word |= static_cast<std::uint32_t>(field(i++)) << at;
    put_word(words, index, word);
  }
}

// Moves bit `i` of four to the lowest bit of byte `i`.
std::uint32_t bits_to_bytes(std::uint32_t four) { return four * 0x00204081 & 0x01010101; }

}  // namespace

void pack_codebook_block(TensorType type, const PanelLayout& layout, const std::byte* in,
                         std::size_t row, std::byte* out) {
  const formats::CodebookBlock block = formats::read_codebook_block(type, in);
  const formats::Codebook codebook = formats::codebook_of(type);
  const std::size_t indexes = kBlockColumns / codebook.entry_values;  // in a part
  std::memcpy(out + row * 2, &block.scale, 2);
  out += row * 4;
  put_fields(out + layout.sub_scales_at, layout.runs, 4,
             [&](std::size_t run) { return block.sub_scales[run]; });
  put_fields(out + layout.shared_at, layout.parts * indexes, codebook.index_bits - 8,
             [&](std::size_t i) { return block.indexes[i] >> 8; });
  for (std::size_t part = 0; part < layout.parts; ++part) {
    std::byte* words = out + layout.codes_at + part * layout.part_bytes;
    put_fields(words, indexes, 8,
               [&](std::size_t i) { return block.indexes[part * indexes + i] & 0xFF; });
    if (!codebook.has_signs) continue;
    std::uint32_t signs = 0;
    for (std::size_t i = 0; i < 4; ++i) {
      const std::uint32_t eight = block.signs[4 * part + i];
      signs |= (bits_to_bytes(eight & 15) | bits_to_bytes(eight >> 4) << 4) << i;
    }
    put_word(words, indexes / 4, signs);
  }
}

void pack_ternary_block(const std::byte* in, std::size_t row, std::byte* out) {
  constexpr PanelLayout layout{TensorType::tq1_0};
  const formats::Block<TensorType::tq1_0> block(in);
  std::memcpy(out + row * 2, &block.scale, 2);
  out += row * 4;
  // `group_of(digit)` counts the groups of the whole block, and one past them is padding.
  const auto word_of = [&](auto group_of) {
    std::uint32_t word = 0;
    for (std::size_t column = 0; column < 4; ++column) {
      std::uint32_t number = 0;
      for (std::size_t digit = 0; digit < kDigitsInByte; ++digit) {
        const std::size_t at = 4 * group_of(digit) + column;
        number = 3 * number + (at < block.codes.size() ? block.codes[at] : 0);
      }
      word |= (divide_up(number * 256, 243) ^ 0x80) << (8 * column);
    }
    return word;
  };
  for (std::size_t part = 0; part < layout.parts; ++part) {
    put_word(out + layout.codes_at, part,
             word_of([&](std::size_t digit) { return 8 * part + digit; }));
  }
  for (std::size_t index = 0; index < kSharedTernaryWords; ++index) {
    put_word(out + layout.shared_at, index, word_of([&](std::size_t digit) {
               const std::size_t place = index * kDigitsInByte + digit;
               return place / 3 * 8 + kDigitsInByte + place % 3;
             }));
  }
}

}  // namespace lockstep::kernels
