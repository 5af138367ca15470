#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "formats/tensor_type.h"

/// Where each bit of a quantised block lies, stated once for both reading and writing.
namespace lockstep::formats {

/// The fields of a block, one to a byte and as unsigned as they are stored.
template <std::size_t kValues>
struct BlockFields {
  std::uint16_t scale = 0;      // F16
  std::uint16_t min_scale = 0;  // F16
  std::array<std::uint8_t, kValues / 16> group_scales{};
  std::array<std::uint8_t, kValues / 16> group_mins{};
  std::array<std::uint8_t, kValues> codes{};
};

template <TensorType kType>
using FieldsOf = BlockFields<type_info(kType).block_values>;

/// `count` bytes in a row that each hold `width` bits of one field.
struct BitRun {
  std::size_t offset;  // of the first byte in the block
  std::size_t count;
  unsigned width;
  unsigned from_bit = 0;  // in the byte
  unsigned to_bit = 0;    // in the field
};

/// Reads a block into zeroed fields.
struct BlockReader {
  const std::uint8_t* block;

  void half(std::size_t offset, std::uint16_t& field) const {
    field = block[offset] | block[offset + 1] << 8;
  }
  void run(BitRun bits, std::uint8_t* fields) const {
    for (std::size_t i = 0; i < bits.count; ++i) {
      fields[i] |= (block[bits.offset + i] >> bits.from_bit & ((1U << bits.width) - 1))
                   << bits.to_bit;
    }
  }
};

/// Writes fields into a zeroed block.
struct BlockWriter {
  std::uint8_t* block;

  void half(std::size_t offset, std::uint16_t field) const {
    block[offset] = field & 0xFF;
    block[offset + 1] = field >> 8;
  }
  void run(BitRun bits, const std::uint8_t* fields) const {
    for (std::size_t i = 0; i < bits.count; ++i) {
      block[bits.offset + i] |= (fields[i] >> bits.to_bit & ((1U << bits.width) - 1))
                                << bits.from_bit;
    }
  }
};

/// `total` fields laid out as `first`, then as runs in the next bits of the same bytes, and so on
/// in the bytes that follow.
template <class Io>
[[gnu::always_inline]] inline void visit_plane(Io io, BitRun first, std::uint8_t* fields,
                                               std::size_t total) {
  for (std::size_t done = 0; done < total; first.offset += first.count) {
    for (first.from_bit = 0; first.from_bit < 8; first.from_bit += first.width) {
      io.run(first, fields + done);
      done += first.count;
    }
  }
}

/// The eight 6-bit scales and minimums of Q4_K and Q5_K, in bytes 4 to 15.
template <class Io>
void visit_six_bit_groups(Io io, BlockFields<256>& fields) {
  std::uint8_t* scales = fields.group_scales.data();
  std::uint8_t* mins = fields.group_mins.data();
  io.run({.offset = 4, .count = 4, .width = 6}, scales);
  io.run({.offset = 8, .count = 4, .width = 6}, mins);
  io.run({.offset = 12, .count = 4, .width = 4}, scales + 4);
  io.run({.offset = 12, .count = 4, .width = 4, .from_bit = 4}, mins + 4);
  io.run({.offset = 4, .count = 4, .width = 2, .from_bit = 6, .to_bit = 4}, scales + 4);
  io.run({.offset = 8, .count = 4, .width = 2, .from_bit = 6, .to_bit = 4}, mins + 4);
}

/// How fields become values. With `g` the group of value `i`, and `level` its code less
/// `code_zero`:
///
///     scale * (group_scales[g] - scale_zero) * level - min_scale * group_mins[g]
///
/// A block that is one group has `scale * level + min_scale`.
struct BlockScheme {
  std::size_t group_values = 32;
  int code_bits = 4;
  int code_zero = 0;
  int scale_zero = 0;
  std::size_t scale_offset = 0;
  bool has_min = false;       // then min_scale follows the scale
  bool is_nonlinear = false;  // then the code is an index into kNonlinearLevels
};

inline constexpr std::int8_t kNonlinearLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};

constexpr BlockScheme block_scheme(TensorType type) {
  using enum TensorType;
  switch (type) {
    case q4_0: return {.code_zero = 8};
    case q4_1:
    case q4_k: return {.has_min = true};
    case q5_0: return {.code_bits = 5, .code_zero = 16};
    case q5_1:
    case q5_k: return {.code_bits = 5, .has_min = true};
    case q8_0: return {.code_bits = 8, .code_zero = 128};
    case q2_k: return {.group_values = 16, .code_bits = 2, .scale_offset = 80, .has_min = true};
    case q3_k:
      return {.group_values = 16,
              .code_bits = 3,
              .code_zero = 4,
              .scale_zero = 32,
              .scale_offset = 108};
    case q6_k:
      return {.group_values = 16,
              .code_bits = 6,
              .code_zero = 32,
              .scale_zero = 128,
              .scale_offset = 208};
    case iq4_nl: return {.is_nonlinear = true};
    case iq4_xs: return {.scale_zero = 32, .is_nonlinear = true};
    default: return {};
  }
}

/// Whole bytes in two's complement, whose fields count from 128 like any other with a zero.
template <class Io>
void visit_signed_bytes(Io io, std::size_t offset, std::uint8_t* fields, std::size_t count) {
  const auto flip_sign = [&] {
    std::for_each_n(fields, count, [](auto& field) { field ^= 0x80; });
  };
  if constexpr (std::is_same_v<Io, BlockWriter>) flip_sign();
  io.run({.offset = offset, .count = count, .width = 8}, fields);
  flip_sign();
}

template <TensorType kType, class Io>
void visit_block(Io io, FieldsOf<kType>& fields) {
  using enum TensorType;
  constexpr BlockScheme kScheme = block_scheme(kType);
  io.half(kScheme.scale_offset, fields.scale);
  if (kScheme.has_min) io.half(kScheme.scale_offset + 2, fields.min_scale);

  std::uint8_t* scales = fields.group_scales.data();
  const auto codes = [&](BitRun first) __attribute__((always_inline)) {
    visit_plane(io, first, fields.codes.data(), fields.codes.size());
  };
  constexpr std::size_t kAfterScales = kScheme.has_min ? 4 : 2;
  if constexpr (kType == q4_0 || kType == q4_1 || kType == iq4_nl) {
    codes({.offset = kAfterScales, .count = 16, .width = 4});
  } else if constexpr (kType == q5_0 || kType == q5_1) {
    codes({.offset = kAfterScales + 4, .count = 16, .width = 4});
    codes({.offset = kAfterScales, .count = 1, .width = 1, .to_bit = 4});
  } else if constexpr (kType == q8_0) {
    visit_signed_bytes(io, 2, fields.codes.data(), 32);
  } else if constexpr (kType == q2_k) {
    io.run({.offset = 0, .count = 16, .width = 4}, scales);
    io.run({.offset = 0, .count = 16, .width = 4, .from_bit = 4}, fields.group_mins.data());
    codes({.offset = 16, .count = 32, .width = 2});
  } else if constexpr (kType == q3_k) {
    codes({.offset = 0, .count = 32, .width = 1, .to_bit = 2});
    codes({.offset = 32, .count = 32, .width = 2});
    visit_plane(io, {.offset = 96, .count = 8, .width = 4}, scales, 16);
    visit_plane(io, {.offset = 104, .count = 4, .width = 2, .to_bit = 4}, scales, 16);
  } else if constexpr (kType == q4_k) {
    visit_six_bit_groups(io, fields);
    codes({.offset = 16, .count = 32, .width = 4});
  } else if constexpr (kType == q5_k) {
    visit_six_bit_groups(io, fields);
    codes({.offset = 16, .count = 32, .width = 1, .to_bit = 4});
    codes({.offset = 48, .count = 32, .width = 4});
  } else if constexpr (kType == q6_k) {
    codes({.offset = 0, .count = 64, .width = 4});
    codes({.offset = 128, .count = 32, .width = 2, .to_bit = 4});
    visit_signed_bytes(io, 192, scales, 16);
  } else {
    static_assert(kType == iq4_xs);
    visit_plane(io, {.offset = 2, .count = 1, .width = 2, .to_bit = 4}, scales, 8);
    visit_plane(io, {.offset = 4, .count = 1, .width = 4}, scales, 8);
    codes({.offset = 8, .count = 16, .width = 4});
  }
}

}  // namespace lockstep::formats
