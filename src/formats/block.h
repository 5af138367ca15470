// Every quantised type as one form. In the run of values that share sub-scale `i`,
//
//     value = scale * sub_scales[i] * (level(code) - zero) - minimum * sub_minimums[i]
//
// where level() is the code itself, or its entry in levels_of(type). `Scales` says how a type
// stores the two factors, and one that it lacks counts as 1.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "formats/codebook.h"
#include "formats/tensor_type.h"

namespace lockstep::formats {

enum class Scales {
  single,  // an F16 scale alone
  nested,  // an F16 scale, and signed integers as sub-scales
  odd,     // an F16 scale, and the odd sub-scales of a Codebook
  e8m0,    // sub-scales alone, each a byte `e` that stands for 2^(e - 128)
  e4m3,    // sub-scales alone, each half of an unsigned 8-bit float
};

struct BlockForm {
  int code_bits;
  int zero;
  int run;  // values that share a sub-scale
  Scales scales = Scales::single;
  bool has_minimum = false;
  int level_bits = 0;  // of the entries of levels_of(), or 0 if codes are their own levels

  constexpr bool has_levels() const { return level_bits > 0; }
  /// Of the largest level.
  constexpr int bits() const { return has_levels() ? level_bits : code_bits; }
  constexpr bool has_scale() const { return scales != Scales::e8m0 && scales != Scales::e4m3; }
};

constexpr BlockForm block_form(TensorType type) {
  using enum TensorType;
  using enum Scales;
  const auto plain = [](int bits, int zero, int run, Scales scales) {
    return BlockForm{.code_bits = bits, .zero = zero, .run = run, .scales = scales};
  };
  const auto with_minimum = [](int bits, int run, Scales scales) {
    return BlockForm{
        .code_bits = bits, .zero = 0, .run = run, .scales = scales, .has_minimum = true};
  };
  const auto with_levels = [](int bits, int run, Scales scales) {
    return BlockForm{
        .code_bits = 4, .zero = 1 << (bits - 1), .run = run, .scales = scales, .level_bits = bits};
  };
  switch (type) {
    case q1_0:  // its bit is read as the code 0 or 2
    case q2_0:
    case tq1_0:
    case tq2_0: return plain(2, 1, 32, single);
    case q4_0: return plain(4, 8, 32, single);
    case q5_0: return plain(5, 16, 32, single);
    case q3_k: return plain(3, 4, 16, nested);
    case q6_k: return plain(6, 32, 16, nested);
    case q4_1: return with_minimum(4, 32, single);
    case q5_1: return with_minimum(5, 32, single);
    case q2_k: return with_minimum(2, 16, nested);
    case q4_k: return with_minimum(4, 32, nested);
    case q5_k: return with_minimum(5, 32, nested);
    case iq1_s: return with_levels(5, 32, odd);
    case iq1_m: return with_levels(5, 16, odd);
    case iq2_xxs: return with_levels(7, 32, odd);
    case iq2_xs:
    case iq2_s: return with_levels(7, 16, odd);
    case iq3_xxs: return with_levels(6, 32, odd);
    case iq3_s: return with_levels(5, 32, odd);
    case iq4_nl: return with_levels(8, 32, single);
    case iq4_xs: return with_levels(8, 32, nested);
    case mxfp4: return with_levels(5, 32, e8m0);
    case nvfp4: return with_levels(5, 16, e4m3);
    default: return plain(8, 128, 32, single);
  }
}

/// The unevenly spaced values of the IQ4 types, plus 128.
alignas(16) inline constexpr std::uint8_t kIq4Levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                            129, 141, 153, 166, 181, 197, 217, 241};

/// Eight levels for the codes below 8, and eight for the rest, each plus the type's zero.
struct alignas(16) Levels {
  std::uint8_t of_code[16]{};

  constexpr Levels(TensorType type, std::array<int, 8> low, std::array<int, 8> high) {
    for (std::size_t i = 0; i < 8; ++i) {
      of_code[i] = block_form(type).zero + low[i];
      of_code[8 + i] = block_form(type).zero + high[i];
    }
  }

  /// For a type in which bit 3 of a code is its sign.
  constexpr Levels(TensorType type, std::array<int, 8> magnitudes)
      : Levels(type, magnitudes, magnitudes) {
    for (std::size_t i = 0; i < 8; ++i) of_code[8 + i] -= 2 * magnitudes[i];
  }
};

/// IQ1 has -1, 0 and 1, plus or minus an offset of an eighth. These are in eighths.
inline constexpr Levels kIq1Levels(TensorType::iq1_s, {-7, 1, 9}, {-9, -1, 7});
inline constexpr Levels kIq2Levels(TensorType::iq2_s, {8, 25, 43});
inline constexpr Levels kIq3XxsLevels(TensorType::iq3_xxs, {2, 6, 10, 14, 18, 22, 26, 31});
inline constexpr Levels kIq3SLevels(TensorType::iq3_s, {1, 3, 5, 7, 9, 11, 13, 15});
/// Twice the values of the 4-bit float E2M1, which is why the sub-scales of its types are halved.
inline constexpr Levels kFp4Levels(TensorType::mxfp4, {0, 1, 2, 3, 4, 6, 8, 12});

/// The 16 levels of a type that has them.
constexpr const std::uint8_t* levels_of(TensorType type) {
  switch (type) {
    case TensorType::iq1_s:
    case TensorType::iq1_m: return kIq1Levels.of_code;
    case TensorType::iq2_xxs:
    case TensorType::iq2_xs:
    case TensorType::iq2_s: return kIq2Levels.of_code;
    case TensorType::iq3_xxs: return kIq3XxsLevels.of_code;
    case TensorType::iq3_s: return kIq3SLevels.of_code;
    case TensorType::mxfp4:
    case TensorType::nvfp4: return kFp4Levels.of_code;
    default: return kIq4Levels;
  }
}

/// One block with its fields pulled out of their bit packing.
template <TensorType kType>
struct Block {
  static constexpr BlockForm kForm = block_form(kType);
  static constexpr std::size_t kValues = type_info(kType).block_values;

  std::array<std::uint8_t, kValues> codes;
  std::array<std::int8_t, kValues / kForm.run> sub_scales{};  // as stored; see Scales
  std::array<std::int8_t, kValues / kForm.run> sub_minimums{1};
  std::uint16_t scale = 0;    // F16
  std::uint16_t minimum = 0;  // F16

  explicit Block(const std::byte* packed) {
    using enum TensorType;
    const auto* in = reinterpret_cast<const std::uint8_t*>(packed);
    if constexpr (kType == q8_0) {
      scale = half(in);
      for (std::size_t i = 0; i < 32; ++i) codes[i] = in[2 + i] ^ 0x80;
    } else if constexpr (kForm.scales == Scales::odd) {
      look_up(read_codebook_block(kType, packed));
    } else if constexpr (kType == mxfp4) {
      sub_scales[0] = in[0];
      spread<4, 16>(in + 1);
    } else if constexpr (kType == nvfp4) {
      // The pattern of a NaN counts as zero, and the sign bit is ignored.
      for (std::size_t i = 0; i < 4; ++i) sub_scales[i] = in[i] == 0x7F ? 0 : in[i] & 0x7F;
      spread<4, 8>(in + 4);
    } else if constexpr (kType == q1_0) {
      scale = half(in);
      for (std::size_t i = 0; i < kValues; ++i) codes[i] = (in[2 + i / 8] >> (i % 8) & 1) * 2;
    } else if constexpr (kType == q2_0) {
      scale = half(in);
      spread<2, 1>(in + 2);
    } else if constexpr (kType == tq1_0) {
      read_tq1_0(in);
    } else if constexpr (kType == tq2_0) {
      spread<2, 32>(in);
      scale = half(in + 64);
    } else if constexpr (kValues == 32) {
      read_small(in);
    } else if constexpr (kType == q2_k) {
      read_q2_k(in);
    } else if constexpr (kType == q3_k) {
      read_q3_k(in);
    } else if constexpr (kType == q6_k) {
      read_q6_k(in);
    } else if constexpr (kType == iq4_xs) {
      read_iq4_xs(in);
    } else {
      read_q4_k_or_q5_k(in);
    }
  }

 private:
  static std::uint16_t half(const std::uint8_t* in) { return in[0] | in[1] << 8; }

  // Each `kSpan` bytes hold runs of `kSpan` fields, the first run in their lowest bits. The fields
  // become the bits of the codes from `kAt` up.
  template <int kBits, std::size_t kSpan, int kAt = 0>
  void spread(const std::uint8_t* __restrict in) {
    constexpr std::size_t runs = 8 / kBits;
#pragma GCC unroll 16
    for (std::size_t run = 0; run < kValues / kSpan; ++run) {
      for (std::size_t i = 0; i < kSpan; ++i) {
        const int field = in[run / runs * kSpan + i] >> (run % runs * kBits) & ((1 << kBits) - 1);
        codes[run * kSpan + i] = (kAt == 0 ? 0 : codes[run * kSpan + i]) | field << kAt;
      }
    }
  }

  void read_small(const std::uint8_t* in) {
    scale = half(in);
    if constexpr (kForm.has_minimum) minimum = half(in + 2) ^ 0x8000;  // the file adds it
    const std::uint8_t* nibbles = in + type_info(kType).block_bytes - 16;
    spread<4, 16>(nibbles);
    if constexpr (kForm.code_bits == 5) {
      for (std::size_t i = 0; i < 32; i += 8) {
        // Copies the byte eight times and keeps one bit of each copy, moved to bit 4.
        const std::uint64_t bits = (nibbles - 4)[i / 8] * 0x0101010101010101U & 0x8040201008040201U;
        std::uint64_t eight = 0;
        std::memcpy(&eight, &codes[i], 8);
        eight |= (bits + 0x7F7F7F7F7F7F7F7FU) >> 3 & 0x1010101010101010U;
        std::memcpy(&codes[i], &eight, 8);
      }
    }
  }

  void read_q2_k(const std::uint8_t* in) {
    for (std::size_t i = 0; i < 16; ++i) {
      sub_scales[i] = in[i] & 15;
      sub_minimums[i] = in[i] >> 4;
    }
    spread<2, 32>(in + 16);
    scale = half(in + 80);
    minimum = half(in + 82);
  }

  void read_q3_k(const std::uint8_t* in) {
    spread<2, 32>(in + 32);
    spread<1, 32, 2>(in);
    for (std::size_t i = 0; i < 16; ++i) {
      const int low = in[96 + i % 8] >> (i / 8 * 4) & 15;
      const int high = in[104 + i % 4] >> (i / 4 * 2) & 3;
      sub_scales[i] = (low | high << 4) - 32;
    }
    scale = half(in + 108);
  }

  void read_q4_k_or_q5_k(const std::uint8_t* in) {
    scale = half(in);
    minimum = half(in + 2);
    for (std::size_t i = 0; i < 4; ++i) {
      sub_scales[i] = in[4 + i] & 63;
      sub_minimums[i] = in[8 + i] & 63;
      sub_scales[i + 4] = (in[12 + i] & 15) | in[4 + i] >> 6 << 4;
      sub_minimums[i + 4] = in[12 + i] >> 4 | in[8 + i] >> 6 << 4;
    }
    spread<4, 32>(in + type_info(kType).block_bytes - 128);
    if constexpr (kForm.code_bits == 5) spread<1, 32, 4>(in + 16);
  }

  void read_q6_k(const std::uint8_t* in) {
    spread<4, 64>(in);
    spread<2, 32, 4>(in + 128);
    std::memcpy(sub_scales.data(), in + 192, 16);
    scale = half(in + 208);
  }

  void read_iq4_xs(const std::uint8_t* in) {
    scale = half(in);
    for (std::size_t i = 0; i < 8; ++i) {
      const int low = in[4 + i / 2] >> (i % 2 * 4) & 15;
      const int high = half(in + 2) >> (2 * i) & 3;
      sub_scales[i] = (low | high << 4) - 32;
    }
    spread<4, 16>(in + 8);
  }

  // A byte is a fraction of 256, and its first digits in base 3 are codes. Like the fields of
  // spread(), the digits of a span of bytes make one run of codes after another.
  void read_tq1_0(const std::uint8_t* in) {
    std::uint8_t* out = codes.data();
    const auto read_span = [&](std::size_t span, int digits) {
      for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
        for (std::size_t i = 0; i < span; ++i) *out++ = (in[i] * power & 0xFF) * 3 >> 8;
      }
      in += span;
    };
    read_span(32, 5);
    read_span(16, 5);
    read_span(4, 4);
    scale = half(in);
  }

  void look_up(const CodebookBlock& block) {
    constexpr Codebook codebook = codebook_of(kType);
    for (std::size_t i = 0; i < kValues; ++i) {
      const std::uint32_t entry = codebook.entries[block.indexes[i / codebook.entry_values]];
      const std::size_t place = i % codebook.entry_values;
      const int sign = block.signs[i / 8] >> (i % 8) & 1;
      codes[i] = (entry >> (place % 4 * 8 + place / 4 * 4) & 15) | sign << 3;
    }
    std::memcpy(sub_scales.data(), block.sub_scales.data(), sub_scales.size());
    scale = block.scale;
  }
};

/// Calls `visit.template operator()<type>()`, which turns a type known at run time into a constant.
template <std::size_t kIndex = 0, class Visit>
void visit_type(TensorType type, Visit&& visit) {
  if constexpr (kIndex < std::size(kTensorTypes)) {
    if (type == kTensorTypes[kIndex].type) {
      visit.template operator()<kTensorTypes[kIndex].type>();
    } else {
      visit_type<kIndex + 1>(type, visit);
    }
  }
}

}  // namespace lockstep::formats
