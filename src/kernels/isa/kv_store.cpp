// Rounds keys and values into the layouts of HeadLayout.

#include "formats/half.h"
#include "kernels/isa/entries.h"
#include "kernels/isa/four_bit_cache.h"
#include "kernels/simd/simd.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

constexpr float kLargestHalf = 65504;

// Everything cached is finite, NaN included: a row weighs the later positions of its step by 0,
// and 0 times infinity would let them change its result.
void round_to_halves(const float* row, std::size_t count, std::uint16_t* out) {
  for_each_stretch(count, [=](Stretch s) LOCKSTEP_LAMBDA {
    store_f16(out + s.at, min(max(s.read(row), splat(-kLargestHalf)), splat(kLargestHalf)));
  });
}

std::uint16_t round_scale(float scale) {
  const float capped = scale < kLargestHalf ? scale : kLargestHalf;
  return formats::float_to_f16(capped > -kLargestHalf ? capped : -kLargestHalf);
}

void store_f16_key(const float* key, std::size_t size, std::size_t slot, std::byte* panel) {
  std::uint16_t halves[kMaxHeadSize];
  round_to_halves(key, size, halves);
  for (std::size_t i = 0; i < size; ++i) store(panel + (i * kPanelRows + slot) * 2, halves[i]);
}

void store_q8_key(const float* key, std::size_t size, std::size_t slot, std::byte* panel) {
  constexpr PanelLayout layout{TensorType::q8_0};
  InputBlock blocks[kMaxHeadSize / kBlockColumns];
  quantise_row(key, size, blocks, 1);
  for (std::size_t i = 0; i < size / kBlockColumns; ++i, panel += layout.block_bytes) {
    store(panel + slot * 2, round_scale(blocks[i].scale));
    for (std::size_t group = 0; group < 8; ++group) {
      store(panel + layout.codes_at + (group * kPanelRows + slot) * 4,
            load<std::uint32_t>(blocks[i].codes + 4 * group) ^ 0x80808080U);
    }
  }
}

void store_q4_key(const float* key, std::size_t size, std::size_t slot, std::byte* panel) {
  for (std::size_t at = 0; at < size; at += kBlockColumns, panel += four_bit::kBlockBytes) {
    store(panel + slot * 2, round_scale(four_bit::store_key(key + at, slot, panel)));
  }
}

void store_value(const HeadLayout& layout, const float* value, std::size_t slot, std::byte* panel) {
  for (std::size_t at = 0; at < layout.value_size; at += kPanelRows) {
    if (layout.value_type == TensorType::f16) {
      const std::size_t left = layout.value_size - at;
      round_to_halves(value + at, left < kPanelRows ? left : kPanelRows,
                      reinterpret_cast<std::uint16_t*>(panel) + slot * kPanelRows);
    } else if (layout.value_type == TensorType::q4_0) {
      store(panel + slot * 2, round_scale(four_bit::store_value(value + at, slot, panel)));
    } else {
      InputBlock block;
      quantise_row(value + at, kBlockColumns, &block, 1);
      std::memcpy(panel + slot * kPanelRows, block.codes, kPanelRows);
      store(panel + kPagePositions * kPanelRows + slot * 2, round_scale(block.scale));
    }
    panel += layout.value_panel_bytes;
  }
}

}  // namespace

void store_key_value(const HeadLayout& layout, const float* key, const float* value,
                     std::size_t slot, std::byte* page) {
  const auto store_key = layout.key_type == TensorType::f16    ? store_f16_key
                         : layout.key_type == TensorType::q4_0 ? store_q4_key
                                                               : store_q8_key;
  store_key(key, layout.key_size, slot, page);
  if (!layout.values_in_keys) store_value(layout, value, slot, page + layout.key_bytes);
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
