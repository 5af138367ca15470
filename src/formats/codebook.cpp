#include "formats/codebook.h"

#include <cassert>

#include "formats/unaligned.h"

namespace lockstep::formats {

#include "formats/codebook_entries.inc"

namespace {

// Field `index` of a row of fields that starts at the lowest bit.
template <int kBits>
unsigned field_at(const std::byte* bytes, std::size_t index) {
  constexpr std::size_t per_byte = 8 / kBits;
  return load_unaligned<std::uint8_t>(bytes, index / per_byte) >> (index % per_byte * kBits) &
         ((1U << kBits) - 1);
}

// Where a file stores seven signs of eight, the last makes the number of negative values even.
std::uint8_t with_eighth_sign(unsigned seven) {
  const unsigned folded = (seven ^ seven >> 4) & 15;
  constexpr unsigned kOddNibbles = 0b0110'1001'1001'0110;
  return seven | (kOddNibbles >> folded & 1) << 7;
}

// The XXS types have a word for each 32 values, with four sets of seven signs and then a sub-scale.
void read_signs_and_sub_scale(unsigned word, std::size_t run, CodebookBlock& block) {
  for (std::size_t i = 0; i < 4; ++i) {
    block.signs[4 * run + i] = with_eighth_sign(word >> (7 * i) & 127);
  }
  block.sub_scales[run] = word >> 28;
}

void read_iq1_s(const std::byte* in, CodebookBlock& block) {
  for (std::size_t i = 0; i < 32; ++i) {
    // The top three bits of four indexes, a sub-scale, and the sign of the run's offset.
    const unsigned word = load_unaligned<std::uint16_t>(in + 34, i / 4);
    block.indexes[i] = field_at<8>(in + 2, i) | (word >> (i % 4 * 3) & 7) << 8 | word >> 15 << 11;
    block.sub_scales[i / 4] = word >> 12 & 7;
  }
}

void read_iq1_m(const std::byte* in, CodebookBlock& block) {
  for (std::size_t i = 0; i < 32; ++i) {
    block.indexes[i] = field_at<8>(in, i) | field_at<4>(in + 32, i) << 8;
  }
  for (std::size_t run = 0; run < 16; ++run) {
    block.sub_scales[run] = load_unaligned<std::uint16_t>(in + 48, run / 4) >> (run % 4 * 3) & 7;
  }
}

void read_iq2_xxs(const std::byte* in, CodebookBlock& block) {
  for (std::size_t run = 0; run < 8; ++run) {
    const std::byte* at = in + 2 + 8 * run;
    for (std::size_t i = 0; i < 4; ++i) block.indexes[4 * run + i] = field_at<8>(at, i);
    read_signs_and_sub_scale(load_unaligned<std::uint32_t>(at + 4), run, block);
  }
}

void read_iq2_xs(const std::byte* in, CodebookBlock& block) {
  for (std::size_t i = 0; i < 32; ++i) {
    const unsigned word = load_unaligned<std::uint16_t>(in + 2, i);
    block.indexes[i] = word & 511;
    block.signs[i] = with_eighth_sign(word >> 9);
  }
  for (std::size_t run = 0; run < 16; ++run) block.sub_scales[run] = field_at<4>(in + 66, run);
}

void read_iq2_s(const std::byte* in, CodebookBlock& block) {
  for (std::size_t i = 0; i < 32; ++i) {
    block.indexes[i] = field_at<8>(in + 2, i) | field_at<2>(in + 66, i) << 8;
  }
  std::memcpy(block.signs.data(), in + 34, block.signs.size());
  for (std::size_t run = 0; run < 16; ++run) block.sub_scales[run] = field_at<4>(in + 74, run);
}

void read_iq3_xxs(const std::byte* in, CodebookBlock& block) {
  for (std::size_t i = 0; i < 64; ++i) block.indexes[i] = field_at<8>(in + 2, i);
  for (std::size_t run = 0; run < 8; ++run) {
    read_signs_and_sub_scale(load_unaligned<std::uint32_t>(in + 66, run), run, block);
  }
}

void read_iq3_s(const std::byte* in, CodebookBlock& block) {
  for (std::size_t i = 0; i < 64; ++i) {
    block.indexes[i] = field_at<8>(in + 2, i) | field_at<1>(in + 66, i) << 8;
  }
  std::memcpy(block.signs.data(), in + 74, block.signs.size());
  for (std::size_t run = 0; run < 8; ++run) block.sub_scales[run] = field_at<4>(in + 106, run);
}

}  // namespace

std::uint16_t iq1_m_scale(const std::byte* packed) {
  unsigned scale = 0;
  for (std::size_t i = 0; i < 4; ++i) {
    scale |= load_unaligned<std::uint16_t>(packed + 48, i) >> 12 << (4 * i);
  }
  return scale;
}

CodebookBlock read_codebook_block(TensorType type, const std::byte* packed) {
  CodebookBlock block;
  block.scale =
      type == TensorType::iq1_m ? iq1_m_scale(packed) : load_unaligned<std::uint16_t>(packed);
  switch (type) {
    case TensorType::iq1_s: read_iq1_s(packed, block); break;
    case TensorType::iq1_m: read_iq1_m(packed, block); break;
    case TensorType::iq2_xxs: read_iq2_xxs(packed, block); break;
    case TensorType::iq2_xs: read_iq2_xs(packed, block); break;
    case TensorType::iq2_s: read_iq2_s(packed, block); break;
    case TensorType::iq3_xxs: read_iq3_xxs(packed, block); break;
    default: assert(type == TensorType::iq3_s); read_iq3_s(packed, block);
  }
  return block;
}

}  // namespace lockstep::formats
