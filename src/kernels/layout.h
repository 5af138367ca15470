// How operands lie in memory. It is the same for every instruction set.
//
// A matrix is cut into panels of 32 output rows, and within a panel the row is the fastest index,
// so that vector lanes are outputs and no sum ever crosses lanes.
//
// A float panel is [column][32 rows]. A quantised panel has, for each block of its type:
//
//     F16  scale[32] and then minimum[32], each if the type has one
//     int8 sub_scale[runs][32] and then sub_minimum[runs][32], likewise
//     for each part, which is 32 columns, a plane of the codes' low bits and one of their high bits
//
// A plane of b bits is uint32[b][32]. Group g, which is columns 4g to 4g+3, is in the four bytes of
// word g % b, at bit g / b * b, so a shift and a mask give the operand of a four-byte dot product.
//
// The codebook types and TQ1_0 would grow by a fifth or more as planes, so they stay compressed.
// After the scale they have only arrays uint32[words][32]. In a list of fields, each row's fields
// fill its words from the lowest bit up. A block of a codebook type has
//
//     a list of the 4-bit sub-scales
//     a list of the indexes' bits above the eighth
//     for each part, a list of the indexes' low bytes, and then a word of signs if the type has any
//
// The signs of group g are at bit g / 2 + g % 2 * 4 of the four bytes, so that one shift puts those
// of an entry on top of its codes.
//
// In TQ1_0 a byte, with its top bit flipped, is a fraction of 256 whose first five digits in base 3
// are codes. A word thus holds five groups. A block has five words with groups 5 to 7 of one part
// after another, and then a word for each part with its groups 0 to 4.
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
constexpr std::size_t kWordStride = kPanelRows * 4;  // bytes from one of a row's words to the next
constexpr std::size_t kDigitsInByte = 5;             // of TQ1_0
constexpr std::size_t kSharedTernaryWords = 5;

constexpr std::size_t divide_up(std::size_t n, std::size_t unit) { return (n + unit - 1) / unit; }
constexpr std::size_t round_up(std::size_t n, std::size_t unit) {
  return divide_up(n, unit) * unit;
}

struct PanelLayout {
  formats::BlockForm form;
  int low_bits;
  int high_bits;
  std::size_t parts;  // in a block
  std::size_t runs;
  bool nibble_scales;         // the sub-minimum is the high half of the sub-scale's byte
  std::size_t sub_scales_at;  // offsets and sizes in bytes
  std::size_t sub_minimums_at = 0;
  std::size_t shared_at = 0;  // the words that hold codes or indexes of more than one part
  std::size_t codes_at = 0;
  std::size_t part_bytes = 0;
  std::size_t block_bytes = 0;

  constexpr explicit PanelLayout(TensorType type)
      : form(formats::block_form(type)),
        low_bits(form.code_bits == 8   ? 8
                 : form.code_bits >= 4 ? 4
                                       : 2),
        high_bits(form.code_bits - low_bits),
        parts(formats::type_info(type).block_values / kBlockColumns),
        runs(parts * kBlockColumns / form.run),
        nibble_scales(type == TensorType::q2_k),
        sub_scales_at((form.has_scale() + form.has_minimum) * kPanelRows * 2) {
    const std::size_t sub_scale_bytes = form.scales == formats::Scales::single ? 0
                                        : form.scales == formats::Scales::odd
                                            ? runs * kPanelRows / 2
                                            : runs * kPanelRows;
    sub_minimums_at = sub_scales_at + sub_scale_bytes;
    shared_at = sub_minimums_at + (form.has_minimum && !nibble_scales ? sub_scale_bytes : 0);
    std::size_t shared_words = 0;
    std::size_t part_words = form.code_bits;
    if (form.scales == formats::Scales::odd) {
      const formats::Codebook codebook = formats::codebook_of(type);
      const std::size_t indexes = kBlockColumns / codebook.entry_values;
      shared_words = parts * indexes * (codebook.index_bits - 8) / 32;
      part_words = indexes / 4 + codebook.has_signs;
    } else if (type == TensorType::tq1_0) {
      shared_words = kSharedTernaryWords;
      part_words = 1;
    } else if (type == TensorType::q1_0) {
      part_words = 1;  // a plane of its codes' high bit, as the low one is always 0
    }
    codes_at = shared_at + shared_words * kWordStride;
    part_bytes = part_words * kWordStride;
    block_bytes = codes_at + parts * part_bytes;
  }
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
/// For Q4_0, see isa/four_bit_cache.h.
constexpr std::size_t kPagePositions = 32;

struct HeadLayout {
  TensorType key_type;
  TensorType value_type;
  std::size_t key_size;  // in values; a query has as many
  std::size_t value_size;
  std::size_t key_bytes;  // of a page
  std::size_t value_panel_bytes;
  std::size_t value_bytes;
  bool values_in_keys = false;

  constexpr HeadLayout(TensorType keys, TensorType values, std::size_t key, std::size_t value)
      : key_type(keys),
        value_type(values),
        key_size(key),
        value_size(value),
        key_bytes(panel_bytes(keys, key)),
        value_panel_bytes(panel_bytes(values, kPagePositions)),
        value_bytes(divide_up(value, kPanelRows) * value_panel_bytes) {}

  /// For latent attention. A value is the start of its key, so a page holds only the keys. The size
  /// of a value must be whole panels.
  static constexpr HeadLayout with_values_in_keys(TensorType type, std::size_t key,
                                                  std::size_t value) {
    HeadLayout layout(type, type, key, value);
    layout.values_in_keys = true;
    return layout;
  }

  constexpr std::size_t page_bytes() const {
    return values_in_keys ? key_bytes : key_bytes + value_bytes;
  }
};

}  // namespace lockstep::kernels
