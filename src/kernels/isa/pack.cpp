// Repacks rows from a file's block layout into the panels of layout.h.

#include "kernels/isa/entries.h"
#include "kernels/scalar_pack.h"
#include "kernels/simd/types.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

// Writes bits kAt and up of 32 codes as one row's words of a plane.
template <int kBits, int kAt>
LOCKSTEP_INLINE void pack_plane(const std::uint8_t* codes, std::byte* plane) {
  LOCKSTEP_UNROLL
  for (int word = 0; word < kBits; ++word) {
    std::uint32_t fields = 0;
    LOCKSTEP_UNROLL
    for (int group = word; group < 8; group += kBits) {
      const std::uint32_t four = load<std::uint32_t>(codes + 4 * group) >> kAt;
      fields |= (four & ((1U << kBits) - 1) * 0x01010101U) << (group / kBits * kBits);
    }
    store(plane + word * kPanelRows * 4, fields);
  }
}

// Where a block's codes start if each part of them is a plane's four words already, or else 0.
constexpr std::size_t plane_words_at(TensorType type) {
  switch (type) {
    case TensorType::mxfp4: return 1;
    case TensorType::q4_0:
    case TensorType::iq4_nl: return 2;
    case TensorType::q4_1: return 4;
    case TensorType::iq4_xs: return 8;
    default: return 0;
  }
}

// Experts that are read from disk pass through here at every read, so the types that can
// move whole words do, and the compiler then drops the unpacking of their codes.
template <TensorType kType>
__attribute__((flatten)) void pack_block(const std::byte* in, std::size_t row, std::byte* out) {
  constexpr PanelLayout layout{kType};
  const formats::Block<kType> block(in);
  if constexpr (layout.form.has_scale()) store(out + row * 2, block.scale);
  if constexpr (layout.form.has_minimum) store(out + (kPanelRows + row) * 2, block.minimum);
  constexpr bool has_sub_scales = layout.form.scales != formats::Scales::single;
  for (std::size_t run = 0; has_sub_scales && run < layout.runs; ++run) {
    std::byte* at = out + run * kPanelRows + row;
    const int high_nibble = layout.nibble_scales ? block.sub_minimums[run] << 4 : 0;
    at[layout.sub_scales_at] = static_cast<std::byte>(block.sub_scales[run] | high_nibble);
    if constexpr (layout.codes_at > layout.sub_minimums_at) {
      store(at + layout.sub_minimums_at, block.sub_minimums[run]);
    }
  }
  for (std::size_t part = 0; part < layout.parts; ++part) {
    const std::uint8_t* codes = block.codes.data() + part * kBlockColumns;
    std::byte* low = out + layout.codes_at + part * layout.part_bytes + row * 4;
    if constexpr (constexpr std::size_t at = plane_words_at(kType); at > 0) {
      LOCKSTEP_UNROLL
      for (std::size_t word = 0; word < 4; ++word) {
        store(low + word * kWordStride, load<std::uint32_t>(in + at + 16 * part + 4 * word));
      }
    } else if constexpr (kType == TensorType::q1_0) {
      pack_plane<1, 1>(codes, low);
    } else {
      pack_plane<layout.low_bits, 0>(codes, low);
    }
    if constexpr (layout.high_bits > 0) {
      pack_plane<layout.high_bits, layout.low_bits>(codes, low + layout.low_bits * kPanelRows * 4);
    }
  }
}

}  // namespace

void pack_panel(TensorType type, const std::byte* rows, std::size_t columns, std::byte* panel) {
  formats::visit_type(type, [=]<TensorType kType>() {
    constexpr formats::TypeInfo info = formats::type_info(kType);
    constexpr std::size_t packed_bytes = panel_bytes(kType, info.block_values);
    const std::size_t blocks = columns / info.block_values;
    for (std::size_t block = 0; block < blocks; ++block) {
      std::byte* out = panel + block * packed_bytes;
      for (std::size_t row = 0; row < kPanelRows; ++row) {
        const std::byte* in = rows + (row * blocks + block) * info.block_bytes;
        if constexpr (formats::block_form(kType).scales == formats::Scales::odd) {
          static constexpr PanelLayout layout{kType};
          pack_codebook_block(kType, layout, in, row, out);
        } else if constexpr (kType == TensorType::tq1_0) {
          pack_ternary_block(in, row, out);
        } else if constexpr (formats::is_quantised(kType)) {
          pack_block<kType>(in, row, out);
        } else {
          std::memcpy(out + row * info.block_bytes, in, info.block_bytes);
        }
      }
    }
  });
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
