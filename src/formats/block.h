// Every quantised type as one form. In the run of values that share sub-scale `i`,
//
//     value = scale * sub_scales[i] * (level(code) - zero) - minimum * sub_minimums[i]
//
// where level() is the code itself, or kIq4Levels[code]. Types with 32 values to a block have no
// sub-scales, which count as 1.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "formats/tensor_type.h"

namespace lockstep::formats {

struct BlockForm {
  int code_bits;
  int zero;
  int run;  // values that share a sub-scale
  bool has_minimum = false;
  bool has_levels = false;
};

constexpr BlockForm block_form(TensorType type) {
  switch (type) {
    case TensorType::q4_0: return {.code_bits = 4, .zero = 8, .run = 32};
    case TensorType::q5_0: return {.code_bits = 5, .zero = 16, .run = 32};
    case TensorType::q2_k: return {.code_bits = 2, .zero = 0, .run = 16, .has_minimum = true};
    case TensorType::q3_k: return {.code_bits = 3, .zero = 4, .run = 16};
    case TensorType::q6_k: return {.code_bits = 6, .zero = 32, .run = 16};
    case TensorType::q4_1:
    case TensorType::q4_k: return {.code_bits = 4, .zero = 0, .run = 32, .has_minimum = true};
    case TensorType::q5_1:
    case TensorType::q5_k: return {.code_bits = 5, .zero = 0, .run = 32, .has_minimum = true};
    case TensorType::iq4_nl:
    case TensorType::iq4_xs: return {.code_bits = 4, .zero = 128, .run = 32, .has_levels = true};
    default: return {.code_bits = 8, .zero = 128, .run = 32};
  }
}

/// The unevenly spaced values of the IQ4 types, plus 128.
alignas(16) inline constexpr std::uint8_t kIq4Levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                                            129, 141, 153, 166, 181, 197, 217, 241};

/// One block with its fields pulled out of their bit packing.
template <TensorType kType>
struct Block {
  static constexpr BlockForm kForm = block_form(kType);
  static constexpr std::size_t kValues = type_info(kType).block_values;

  std::array<std::uint8_t, kValues> codes;
  std::array<std::int8_t, kValues / kForm.run> sub_scales{1};
  std::array<std::int8_t, kValues / kForm.run> sub_minimums{1};
  std::uint16_t scale = 0;    // F16
  std::uint16_t minimum = 0;  // F16

  explicit Block(const std::byte* packed) {
    using enum TensorType;
    const auto* in = reinterpret_cast<const std::uint8_t*>(packed);
    if constexpr (kType == q8_0) {
      scale = half(in);
      for (std::size_t i = 0; i < 32; ++i) codes[i] = in[2 + i] ^ 0x80;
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
