// Matrix products with F32, F16, BF16 and FP8 weights.

#include "kernels/isa/entries.h"
#include "kernels/isa/float_tile.h"

namespace lockstep::kernels::LOCKSTEP_ISA {

void multiply_floats(TensorType type, const std::byte* panel, std::size_t columns,
                     const float* input, std::size_t stride, std::size_t rows, float* tile) {
  formats::visit_type(type, [&]<TensorType kType>() {
    if constexpr (!formats::is_quantised(kType)) {
      constexpr std::size_t prefetch_bytes = 4096;
      for (std::size_t row = 0; row < rows; row += kMaxFloatRows) {
        with_row_count(rows - row, [&]<std::size_t kRows>() {
          for (std::size_t first = 0; first < kPanelRows; first += FloatTile<kRows>::kWidth) {
            FloatTile<kRows> sums;
            sums.template add<kType>(panel, first, columns, input + row * stride, stride,
                                     panel + prefetch_bytes);
            sums.write(tile + row * kPanelRows + first, kPanelRows);
          }
        });
      }
    }
  });
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
