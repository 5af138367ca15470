// The second half of a LoRA product. For each column of the panel, in order, an output takes
//
//     sum = fma(weight, input, sum)
//
// where a Q8_0 weight is its code times its column's scale, which is exact in a float.

#include "kernels/isa/entries.h"
#include "kernels/isa/float_tile.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

template <TensorType kType, std::size_t kRows>
LOCKSTEP_INLINE void add_thin_rows(const std::byte* panel, std::size_t columns, const float* input,
                                   float* tile) {
  constexpr std::size_t vectors = FloatTile<kRows>::kVectors;
  for (std::size_t first = 0; first < kPanelRows; first += vectors * kLanes) {
    FloatTile<kRows> own;
    LOCKSTEP_UNROLL
    for (std::size_t i = 0; i < kRows * vectors; ++i) {
      own.sums[i / vectors][i % vectors] =
          load<Floats>(tile + i / vectors * kPanelRows + first + i % vectors * kLanes);
    }
    for (std::size_t column = 0; column < columns; ++column) {
      Floats weights[vectors];
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < vectors; ++v) {
        weights[v] = load_column<kType>(panel, column, first + v * kLanes);
        if constexpr (kType == TensorType::q8_0) {
          weights[v] *= load<float>(panel + columns * kPanelRows + column * sizeof(float));
        }
      }
      LOCKSTEP_UNROLL
      for (std::size_t row = 0; row < kRows; ++row) {
        const Floats x = splat(input[row * columns + column]);
        LOCKSTEP_UNROLL
        for (std::size_t v = 0; v < vectors; ++v) {
          own.sums[row][v] = fma(weights[v], x, own.sums[row][v]);
        }
      }
    }
    own.write(tile + first, kPanelRows);
  }
}

template <TensorType kType>
void add_thin_panel(const std::byte* panel, std::size_t columns, const float* input,
                    std::size_t rows, float* tile) {
  constexpr std::size_t at_once = 4;
  std::size_t row = 0;
  for (; row + at_once <= rows; row += at_once) {
    add_thin_rows<kType, at_once>(panel, columns, input + row * columns, tile + row * kPanelRows);
  }
  for (; row < rows; ++row) {
    add_thin_rows<kType, 1>(panel, columns, input + row * columns, tile + row * kPanelRows);
  }
}

}  // namespace

void add_thin_product(TensorType type, const std::byte* panel, std::size_t columns,
                      const float* input, std::size_t rows, float* tile) {
  if (type == TensorType::q8_0) {
    add_thin_panel<TensorType::q8_0>(panel, columns, input, rows, tile);
  } else if (type == TensorType::f16) {
    add_thin_panel<TensorType::f16>(panel, columns, input, rows, tile);
  } else {
    add_thin_panel<TensorType::f32>(panel, columns, input, rows, tile);
  }
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
