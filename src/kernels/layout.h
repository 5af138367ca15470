// How operands lie in memory. It is the same for every instruction set.
//
// A matrix is cut into panels of 32 output rows, and within a panel the row is the fastest index,
// so that vector lanes are outputs and no sum ever crosses lanes.
//
// A float panel is [column][32 rows]. A quantised panel has, for each block of its type:
//
//     F16  scale[32], then minimum[32] if the type has one
//     int8 sub_scale[runs][32], then sub_minimum[runs][32], in types with 256 values to a block
//     for each 32 columns, a plane of the codes' low bits and then one of their high bits
//
// A plane of b bits is uint32[b][32]. Columns 4g to 4g+3 are in the four bytes of word g % b, at
// bit g / b * b, so a shift and a mask give the operand of a four-byte dot product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/block.h"
#include "formats/tensor_type.h"

namespace lockstep::kernels {

using formats::TensorType;

constexpr std::size_t kPanelRows = 32;
constexpr std::size_t kBlockColumns = 32;
constexpr std::size_t kCacheLine = 64;

constexpr std::size_t divide_up(std::size_t n, std::size_t unit) { return (n + unit - 1) / unit; }
constexpr std::size_t round_up(std::size_t n, std::size_t unit) {
  return divide_up(n, unit) * unit;
}

struct PanelLayout {
  formats::BlockForm form;
  int low_bits;
  int high_bits;
  std::size_t parts;          // stretches of 32 columns in a block
  bool nibble_scales;         // the sub-minimum is the high half of the sub-scale's byte
  std::size_t sub_scales_at;  // offsets and sizes in bytes
  std::size_t sub_minimums_at;
  std::size_t codes_at;
  std::size_t part_bytes;
  std::size_t block_bytes;

  constexpr explicit PanelLayout(TensorType type)
      : form(formats::block_form(type)),
        low_bits(form.code_bits == 8   ? 8
                 : form.code_bits >= 4 ? 4
                                       : 2),
        high_bits(form.code_bits - low_bits),
        parts(formats::type_info(type).block_values / kBlockColumns),
        nibble_scales(type == TensorType::q2_k),
        sub_scales_at((form.has_minimum ? 2 : 1) * kPanelRows * 2),
        sub_minimums_at(sub_scales_at +
                        (parts > 1 ? parts * kBlockColumns / form.run * kPanelRows : 0)),
        codes_at(form.has_minimum && !nibble_scales ? 2 * sub_minimums_at - sub_scales_at
                                                    : sub_minimums_at),
        part_bytes(form.code_bits * kPanelRows * 4),
        block_bytes(codes_at + parts * part_bytes) {}
};

constexpr std::size_t panel_bytes(TensorType type, std::size_t columns) {
  if (!formats::is_quantised(type)) return kPanelRows * formats::row_bytes(type, columns);
  return columns / formats::type_info(type).block_values * PanelLayout(type).block_bytes;
}

/// 32 values of an input row, as `scale * code` with codes within +-127.
struct alignas(16) InputBlock {
  std::int8_t codes[kBlockColumns];
  float scale;
  // Minus the sum of the codes, which turns zero points and minimums into one term.
  std::int32_t negated_sum;
  std::int32_t negated_half_sums[2];
};

/// The keys and values of one head are cached 32 positions at a time. The keys are one panel whose
/// rows are positions. The values are one panel for each 32 dimensions, whose columns are
/// positions: F16[32][32], or for Q8_0 int8[32][32] followed by an F16 scale for each position.
constexpr std::size_t kPagePositions = 32;

struct HeadLayout {
  TensorType key_type;
  TensorType value_type;
  std::size_t key_size;  // in values; a query has as many
  std::size_t value_size;
  std::size_t key_bytes;  // of a page
  std::size_t value_panel_bytes;
  std::size_t value_bytes;

  constexpr HeadLayout(TensorType keys, TensorType values, std::size_t key, std::size_t value)
      : key_type(keys),
        value_type(values),
        key_size(key),
        value_size(value),
        key_bytes(panel_bytes(keys, key)),
        value_panel_bytes(panel_bytes(values, kPagePositions)),
        value_bytes(divide_up(value, kPanelRows) * value_panel_bytes) {}

  constexpr std::size_t page_bytes() const { return key_bytes + value_bytes; }
};

}  // namespace lockstep::kernels
