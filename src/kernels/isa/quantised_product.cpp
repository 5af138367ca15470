// Quantised weights times quantised inputs. For each 32 columns, in order, an output takes
//
//     term = scale[0] * dot[0]
//     term = fma(scale[1], dot[1], term)            if sub-scales cover 16 columns
//     term = fma(minimum[i], negated_sum[i], term)  for each minimum
//     sum  = fma(term, input scale, sum)
//
// The weights of 32 columns stay unpacked in registers while all the rows pass by, and the sums
// stay in the tile. One loop therefore serves one row or sixty-four, and an extra row costs only
// its own multiplications.

#include "kernels/isa/entries.h"
#include "kernels/isa/unpack.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

// Far enough ahead to cover the latency of memory at one core's bandwidth.
constexpr std::size_t kWeightPrefetchBytes = 6144;

// As many as have room for their sums beside the weights.
constexpr std::size_t kRowsAtOnce = kRegisters / 8;

// One part of a block, for the vectors of outputs that start at row `first` of the panel.
template <TensorType kType>
class UnpackedPart {
 public:
  LOCKSTEP_INLINE UnpackedPart(const std::byte* block, std::size_t part, std::size_t first) {
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kVectorsAtOnce; ++v) {
      const std::size_t row = first + v * kLanes;
      LOCKSTEP_UNROLL
      for (int group = 0; group < kGroupsInPart; ++group) {
        codes_.set(v, group, unpack_group<kType>(block, part, row, group));
      }
      LOCKSTEP_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        unpack_scales<kType>(block, part * kRuns + run, row, scales_[run][v], minimums_[run][v]);
      }
    }
  }

  template <std::size_t kRows>
  LOCKSTEP_INLINE void add(const InputBlock* __restrict input, float* __restrict tile) const {
    Floats terms[kRows][kVectorsAtOnce];
    Ints dots[kRows][kVectorsAtOnce];
    codes_.template dot<0, kGroups>(input, dots);
    for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
      terms[row][v] = scales_[0][v] * to_floats(dots[row][v]);
    });
    if constexpr (kRuns == 2) codes_.template dot<kGroups, kGroups>(input, dots);
    for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
      Floats term = terms[row][v];
      if constexpr (kRuns == 2) term = fma(scales_[1][v], to_floats(dots[row][v]), term);
      if constexpr (kForm.has_minimum) {
        term = fma(minimums_[0][v], to_floats(negated_sum<0, kGroups>(input[row])), term);
      }
      if constexpr (kForm.has_minimum && kRuns == 2) {
        term = fma(minimums_[1][v], to_floats(negated_sum<kGroups, kGroups>(input[row])), term);
      }
      float* sum = tile + row * kPanelRows + v * kLanes;
      store(sum, fma(term, splat(input[row].scale), load<Floats>(sum)));
    });
  }

 private:
  static constexpr formats::BlockForm kForm = formats::block_form(kType);
  static constexpr int kRuns = kBlockColumns / kForm.run;
  static constexpr int kGroups = kGroupsInPart / kRuns;

  Codes<kForm.has_levels ? 8 : kForm.code_bits, kForm.zero> codes_;
  Floats scales_[kRuns][kVectorsAtOnce];
  Floats minimums_[kRuns][kVectorsAtOnce];
};

// Takes the rows in as few passes as their number allows, at most kRows at a time.
template <std::size_t kRows, TensorType kType>
LOCKSTEP_INLINE void add_rows(const UnpackedPart<kType>& weights, const InputBlock* input,
                              std::size_t rows, float* tile) {
  for (; rows >= kRows; rows -= kRows, input += kRows, tile += kRows * kPanelRows) {
    weights.template add<kRows>(input, tile);
  }
  if constexpr (kRows > 1) add_rows<kRows / 2>(weights, input, rows, tile);
}

template <TensorType kType>
LOCKSTEP_INLINE void add_panel(const std::byte* block, std::size_t columns, const InputBlock* input,
                               std::size_t rows, float* tile) {
  constexpr PanelLayout layout{kType};
  for (; columns > 0; columns -= layout.parts * kBlockColumns, block += layout.block_bytes) {
    for (std::size_t part = 0; part < layout.parts; ++part, input += rows) {
      prefetch_part<kType>(block, part, kWeightPrefetchBytes);
      for (std::size_t first = 0; first < kPanelRows; first += kVectorsAtOnce * kLanes) {
        add_rows<kRowsAtOnce>(UnpackedPart<kType>(block, part, first), input, rows, tile + first);
      }
    }
  }
}

template <TensorType kType>
void multiply_blocks(const std::byte* panel, std::size_t columns, const InputBlock* input,
                     std::size_t rows, float* tile) {
  for (std::size_t i = 0; i < rows * kPanelRows; i += kLanes) store(tile + i, Floats{});
  // A copy of the loop that knows of one row holds no weights in registers, and is a fifth faster.
  if (rows == 1) return add_panel<kType>(panel, columns, input, 1, tile);
  add_panel<kType>(panel, columns, input, rows, tile);
}

}  // namespace

void multiply_quantised(TensorType type, const std::byte* panel, std::size_t columns,
                        const InputBlock* input, std::size_t rows, float* tile) {
  formats::visit_type(type, [&]<TensorType kType>() {
    if constexpr (formats::is_quantised(kType)) {
      multiply_blocks<kType>(panel, columns, input, rows, tile);
    }
  });
}

void quantise_row(const float* row, std::size_t columns, InputBlock* out, std::size_t stride) {
  constexpr std::size_t vectors = kBlockColumns / kLanes;
  for (const float* end = row + columns; row < end; row += kBlockColumns, out += stride) {
    // Compared as integers, a NaN is larger than any number, so it reaches the scale.
    Ints magnitudes{};
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < vectors; ++v) {
      const Ints next = load<Ints>(row + v * kLanes) & 0x7FFFFFFF;
      magnitudes = next > magnitudes ? next : magnitudes;
    }
    const auto largest = __builtin_bit_cast(float, max_lane(magnitudes));
    out->scale = largest * (1.0F / 127);
    const bool usable = largest > 1e-30F && largest < kInfinity;
    const Floats inverse = splat(127 / largest);
    // The two halves' sums travel in the low and high 16 bits of one reduction.
    Ints sums{};
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < vectors; ++v) {
      const Floats shifted = fma(load<Floats>(row + v * kLanes), inverse, splat(kRoundingShift));
      const Ints codes = usable ? as<Ints>(shifted) - kRoundingShiftBits : Ints{};
      store_i8(out->codes + v * kLanes, codes);
      sums -= v < vectors / 2 ? codes : codes * 0x10000;
    }
    const std::int32_t both = sum_lanes(sums);
    out->negated_half_sums[0] = static_cast<std::int16_t>(both);
    out->negated_half_sums[1] = (both + 0x8000) >> 16;
    out->negated_sum = out->negated_half_sums[0] + out->negated_half_sums[1];
  }
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
