// Quantised weights times quantised inputs. For each 32 columns, in order, an output takes
//
//     term = scale[0] * dot[0]
//     term = fma(scale[1], dot[1], term)            if sub-scales cover 16 columns
//     term = fma(minimum[i], negated_sum[i], term)  for each minimum
//     sum  = fma(term, input scale, sum)
//
// where `dot` is the exact integer sum of (level - zero) * input code, and `scale` is a run's scale
// times its sub-scale, as formats/block.h defines them.
//
// The weights of 32 columns stay unpacked in registers while all the rows pass by, and the sums
// stay in the tile. One loop therefore serves one row or sixty-four, and an extra row costs only
// its own multiplications. AVX2 has too few registers for that, and uses avx2_product.h instead.

#include "kernels/isa/entries.h"
#include "kernels/isa/unpack.h"

#if defined(__AVX2__) && !defined(__AVX512F__)
#include "kernels/isa/avx2_product.h"
#endif

namespace lockstep::kernels::LOCKSTEP_ISA {

#if defined(__AVX2__) && !defined(__AVX512F__)

void multiply_quantised(TensorType type, const std::byte* panel, std::size_t columns,
                        const InputBlock* input, std::size_t rows, float* tile) {
  patches::multiply(type, panel, columns, input, rows, tile);
}

#else

namespace {

// Far enough ahead to cover the latency of memory at one core's bandwidth.
constexpr std::size_t kWeightPrefetchBytes = 6144;

// As many as have room for their sums beside the weights.
constexpr std::size_t kRowsAtOnce = kRegisters / 8;

constexpr std::size_t kOutputsAtOnce = kVectorsAtOnce * kLanes;

// One part of a block, for the vectors of outputs that start at row `first` of the panel. Types
// that differ only in how they are stored unpack to the same class.
template <int kBits, int kZero, int kRuns, bool kHasMinimum, bool kForOneRow>
class UnpackedPart {
 public:
  template <TensorType kType>
  LOCKSTEP_INLINE void unpack(const std::byte* block, std::size_t part, std::size_t first) {
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kVectorsAtOnce; ++v) {
      const std::size_t row = first + v * kLanes;
      unpack_groups<kType>(block, part, row, [&](int group, Words levels) LOCKSTEP_LAMBDA {
        codes_.set(v, group, levels);
      });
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
      if constexpr (kHasMinimum) {
        term = fma(minimums_[0][v], to_floats(negated_sum<0, kGroups>(input[row])), term);
      }
      if constexpr (kHasMinimum && kRuns == 2) {
        term = fma(minimums_[1][v], to_floats(negated_sum<kGroups, kGroups>(input[row])), term);
      }
      float* sum = tile + row * kPanelRows + v * kLanes;
      store(sum, fma(term, splat(input[row].scale), load<Floats>(sum)));
    });
  }

 private:
  static constexpr int kGroups = kGroupsInPart / kRuns;

  Codes<kBits, kZero, kForOneRow> codes_;
  Floats scales_[kRuns][kVectorsAtOnce];
  Floats minimums_[kRuns][kVectorsAtOnce];
};

template <TensorType kType, bool kForOneRow = false>
using PartOf = UnpackedPart<formats::block_form(kType).bits(), formats::block_form(kType).zero,
                            kBlockColumns / formats::block_form(kType).run,
                            formats::block_form(kType).has_minimum, kForOneRow>;

// Takes the rows in as few passes as their number allows, at most kRows at a time.
template <std::size_t kRows, class Part>
LOCKSTEP_INLINE void add_rows(const Part& weights, const InputBlock* input, std::size_t rows,
                              float* tile) {
  for (; rows >= kRows; rows -= kRows, input += kRows, tile += kRows * kPanelRows) {
    weights.template add<kRows>(input, tile);
  }
  if constexpr (kRows > 1) add_rows<kRows / 2>(weights, input, rows, tile);
}

template <TensorType kType, bool kForOneRow = false>
LOCKSTEP_INLINE void add_panel(const std::byte* block, std::size_t columns, const InputBlock* input,
                               std::size_t rows, float* tile) {
  constexpr PanelLayout layout{kType};
  // A part of 8-bit codes has more cache lines than a core can wait for at once. So half of its
  // prefetches come after the first rows, and are under way during the others. That holds for a
  // draft's two or three rows too.
  constexpr bool kInHalves =
      layout.form.code_bits == 8 && kOutputsAtOnce == kPanelRows && !kForOneRow;
  const Prefetch levels = kLanes == 16 ? prefetch_when_memory_bound() : Prefetch::to_second_level;
  const std::size_t early_rows = !kInHalves ? 0 : rows > kRowsAtOnce ? kRowsAtOnce : rows / 2;
  for (; columns > 0; columns -= layout.parts * kBlockColumns, block += layout.block_bytes) {
    for (std::size_t part = 0; part < layout.parts; ++part, input += rows) {
      prefetch_part<kType, kInHalves ? 2 : 1>(block, part, kWeightPrefetchBytes, levels);
      for (std::size_t first = 0; first < kPanelRows; first += kOutputsAtOnce) {
        PartOf<kType, kForOneRow> weights;
        weights.template unpack<kType>(block, part, first);
        if constexpr (kInHalves) {
          static_assert(kRowsAtOnce <= 4);
          if (early_rows == kRowsAtOnce) {
            weights.template add<kRowsAtOnce>(input, tile);
          } else if (early_rows == 2) {
            weights.template add<2>(input, tile);
          } else {
            weights.template add<1>(input, tile);
          }
          // Without the fences GCC moves these, which costs a Zen 5 an eighth of a short step.
          asm volatile("" ::: "memory");
          prefetch_part<kType, 2>(block, part, kWeightPrefetchBytes, levels, 1);
          asm volatile("" ::: "memory");
        }
        add_rows<kRowsAtOnce>(weights, input + early_rows, rows - early_rows,
                              tile + early_rows * kPanelRows + first);
      }
    }
  }
}

// The loops over many rows are most of this file's compile time. So the less common types unpack a
// part of the whole panel to memory, and share one copy of those loops for each UnpackedPart.
constexpr bool shares_row_loops(TensorType type) {
  const formats::BlockForm form = formats::block_form(type);
  return form.scales == formats::Scales::odd || !form.has_scale() ||
         (form.code_bits == 2 && !form.has_minimum);
}

template <class Part>
__attribute__((noinline)) void add_unpacked(const Part* __restrict weights,
                                            const InputBlock* __restrict input, std::size_t rows,
                                            float* __restrict tile) {
  for (std::size_t first = 0; first < kPanelRows; first += kOutputsAtOnce) {
    add_rows<kRowsAtOnce>(*weights++, input, rows, tile + first);
  }
}

template <TensorType kType>
void add_panel_through_memory(const std::byte* block, std::size_t columns, const InputBlock* input,
                              std::size_t rows, float* tile) {
  constexpr PanelLayout layout{kType};
  PartOf<kType> weights[kPanelRows / kOutputsAtOnce];
  for (; columns > 0; columns -= layout.parts * kBlockColumns, block += layout.block_bytes) {
    for (std::size_t part = 0; part < layout.parts; ++part, input += rows) {
      prefetch_part<kType>(block, part, kWeightPrefetchBytes);
      for (std::size_t first = 0; first < kPanelRows; first += kOutputsAtOnce) {
        weights[first / kOutputsAtOnce].template unpack<kType>(block, part, first);
      }
      add_unpacked(weights, input, rows, tile);
    }
  }
}

template <TensorType kType>
void multiply_blocks(const std::byte* panel, std::size_t columns, const InputBlock* input,
                     std::size_t rows, float* tile) {
  for (std::size_t i = 0; i < rows * kPanelRows; i += kLanes) store(tile + i, Floats{});
  // A copy of the loop that knows of one row holds no weights in registers, and is a fifth faster.
  if (rows == 1) return add_panel<kType, true>(panel, columns, input, 1, tile);
  if constexpr (shares_row_loops(kType)) {
    add_panel_through_memory<kType>(panel, columns, input, rows, tile);
  } else {
    add_panel<kType>(panel, columns, input, rows, tile);
  }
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

#endif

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
