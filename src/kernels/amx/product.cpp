// The `amx` instruction set is `avx512vnni` with this product for many rows. The tile unit gives
// the integer sums, and vectors apply the scales in the chain that isa/quantised_product.cpp
// states. The vectors are the limit, as they run at half rate beside the tile unit.

#include "kernels/amx/tiles.h"
#include "kernels/isa/unpack.h"
#include "kernels/kernels.h"

namespace lockstep::kernels::avx512vnni {
const kernels::Kernels& table();
}

namespace lockstep::kernels::amx {
namespace {

constexpr std::size_t kTileRows = 16;
constexpr std::size_t kVectors = kernels::kPanelRows / kLanes;

// Unpacked, this many parts of a panel stay in the first-level cache beside their inputs.
constexpr std::size_t kSlabParts = 8;

// Tile registers are not renamed, so consecutive parts take turns: in four registers for the sums,
// two for the inputs and two for the weights.
constexpr int kTurns = 4;
constexpr int kInputs = 4;
constexpr int kWeights = 6;

// Steps from multiplying a part to scaling it.
constexpr int kLag = 3;

constexpr TileShapes kShapes{.row_bytes = {64, 64, 64, 64, 32, 32, 64, 64},
                             .rows = {16, 16, 16, 16, 16, 16, 8, 8}};

// Sums that start from these bits read as the float kRoundingShift + dot, which spares a
// conversion. A scale has at most 18 significant bits, so scale * kRoundingShift is exact, and
// taking it off in a fused multiply-add rounds just as scale * dot does. Only MXFP4 has scales so
// large that this could overflow, so there kRoundingShift is taken off first.
constexpr Ints kStart = Ints{} + kRoundingShiftBits;

// 32 columns of one vector of outputs.
struct Part {
  Words codes[kGroupsInPart];  // signed
  Floats scale;
  Floats minimum;
};

template <TensorType kType>
LOCKSTEP_INLINE void unpack(const std::byte* block, std::size_t part, std::size_t row, Part& out) {
  using Bytes = std::uint8_t __attribute__((vector_size(sizeof(Words))));
  constexpr auto zero = static_cast<std::uint8_t>(formats::block_form(kType).zero);
  unpack_groups<kType>(block, part, row, [&](int group, Words levels) LOCKSTEP_LAMBDA {
    out.codes[group] = as<Words>(as<Bytes>(levels) - zero);
  });
  unpack_scales<kType>(block, part, row, out.scale, out.minimum);
}

// Adds `count` parts to sixteen rows of one vector of outputs, but for the first `done` rows.
template <bool kHasMinimum, bool kHasLargeScales>
void add_parts(const Part* parts, std::size_t count, const InputBlock* input, std::size_t stride,
               std::size_t done, float* tile) {
  Floats sums[kTileRows];
  LOCKSTEP_UNROLL
  for (std::size_t row = 0; row < kTileRows; ++row) {
    sums[row] = load<Floats>(tile + row * kernels::kPanelRows);
  }

  // Each stage waits long for the one before, so a step multiplies one part, stores the part
  // before it, and scales one that is older still. Indexes below zero wrap past `count`.
  Ints dots[kTurns][kTileRows];
  float negated_sums[kTurns][kTileRows];
  const auto step = [&]<int kTurn>(std::size_t next) LOCKSTEP_LAMBDA {
    if (next < count) {
      load_tile<kTurn>(&kStart, 0);
      load_tile<kInputs + kTurn % 2>(input + next * stride, sizeof(InputBlock));
      load_tile<kWeights + kTurn % 2>(parts[next].codes, sizeof(Words));
      multiply_tiles<kTurn, kInputs + kTurn % 2, kWeights + kTurn % 2>();
    }
    if (next - 1 < count) {
      constexpr int turn = (kTurn + 3) % kTurns;
      store_tile<turn>(dots[turn], sizeof(Ints));
      if constexpr (kHasMinimum) {
        const Ints offsets = lane_indexes() * static_cast<int>(sizeof(InputBlock));
        const __m512i gathered = _mm512_i32gather_epi32(as<__m512i>(offsets),
                                                        &input[(next - 1) * stride].negated_sum, 1);
        store(negated_sums[turn], to_floats(as<Ints>(gathered)));
      }
    }
    if (next - kLag >= count) return;
    constexpr int turn = (kTurn + kTurns - kLag) % kTurns;
    const Part& part = parts[next - kLag];
    const InputBlock* blocks = input + (next - kLag) * stride;
    const Floats offset = part.scale * -kRoundingShift;
    LOCKSTEP_UNROLL
    for (std::size_t row = 0; row < kTileRows; ++row) {
      const auto shifted = as<Floats>(dots[turn][row]);
      Floats term = kHasLargeScales ? part.scale * (shifted - kRoundingShift)
                                    : fma(part.scale, shifted, offset);
      if constexpr (kHasMinimum) term = fma(part.minimum, splat(negated_sums[turn][row]), term);
      sums[row] = fma(term, splat(blocks[row].scale), sums[row]);
    }
  };
  for (std::size_t next = 0; next < count + kLag; next += kTurns) {
    step.template operator()<0>(next);
    step.template operator()<1>(next + 1);
    step.template operator()<2>(next + 2);
    step.template operator()<3>(next + 3);
  }

  LOCKSTEP_UNROLL
  for (std::size_t row = 0; row < kTileRows; ++row) {
    if (row >= done) store(tile + row * kernels::kPanelRows, sums[row]);
  }
}

template <TensorType kType>
void multiply_blocks(const std::byte* panel, std::size_t columns, const InputBlock* input,
                     std::size_t rows, float* tile) {
  constexpr kernels::PanelLayout layout{kType};
  for (std::size_t i = 0; i < rows * kernels::kPanelRows; i += kLanes) store(tile + i, Floats{});

  // ggml configures a thread's tiles once, and faults if they have changed since.
  const TileShapes found = tile_shapes();
  configure_tiles(kShapes);
  const std::size_t all = columns / kernels::kBlockColumns;
  for (std::size_t first = 0; first < all; first += kSlabParts) {
    const std::size_t count = all - first < kSlabParts ? all - first : kSlabParts;
    Part slab[kVectors][kSlabParts];
    for (std::size_t i = 0; i < count; ++i) {
      const std::byte* block = panel + (first + i) / layout.parts * layout.block_bytes;
      const std::size_t part = (first + i) % layout.parts;
      prefetch_part<kType>(block, part, 2 * kSlabParts / layout.parts * layout.block_bytes);
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) unpack<kType>(block, part, v * kLanes, slab[v][i]);
    }
    for (std::size_t row = 0; row < rows; row += kTileRows) {
      // The last tile steps back to stay inside the input.
      const std::size_t top = row + kTileRows > rows ? rows - kTileRows : row;
      for (std::size_t v = 0; v < kVectors; ++v) {
        add_parts<layout.form.has_minimum, kType == TensorType::mxfp4>(
            slab[v], count, input + first * rows + top, rows, row - top,
            tile + top * kernels::kPanelRows + v * kLanes);
      }
    }
  }
  configure_tiles(found);
}

void multiply_quantised(TensorType type, const std::byte* panel, std::size_t columns,
                        const InputBlock* input, std::size_t rows, float* tile) {
  formats::visit_type(type, [&]<TensorType kType>() {
    // Scales for every 16 columns double the work of both units, and leave nothing to gain.
    if constexpr (formats::is_quantised(kType) &&
                  formats::block_form(kType).run == kernels::kBlockColumns) {
      // Tiles that are mostly wasted rows are slower than vectors.
      const bool is_worth_it = rows == kTileRows || rows >= kTileRows * 3 / 2;
      if (is_worth_it) return multiply_blocks<kType>(panel, columns, input, rows, tile);
    }
    avx512vnni::table().multiply_quantised(type, panel, columns, input, rows, tile);
  });
}

}  // namespace

const kernels::Kernels& table() {
  static const kernels::Kernels kernels = [] {
    kernels::Kernels vectors = avx512vnni::table();
    vectors.name = "amx";
    vectors.multiply_quantised = multiply_quantised;
    return vectors;
  }();
  return kernels;
}

}  // namespace lockstep::kernels::amx
