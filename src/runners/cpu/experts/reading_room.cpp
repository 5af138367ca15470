#include "runners/cpu/experts/reading_room.h"

#include <algorithm>

#include "os/file.h"

namespace lockstep::cpu {
namespace {

constexpr std::size_t kUsualPieceBytes = std::size_t{1} << 20;

std::size_t stored_panel_bytes(const Matrix& matrix) {
  return kernels::kPanelRows * formats::row_bytes(matrix.type, matrix.columns);
}

std::size_t half_of_room(std::size_t largest_piece) {
  return kernels::round_up(largest_piece, Descriptor::kUncachedUnit) + UncachedReads::kSlack;
}

}  // namespace

std::size_t ReadingRoom::panels(const Matrix& matrix) {
  if (matrix.rows == 0) return 0;
  return std::clamp<std::size_t>(kUsualPieceBytes / stored_panel_bytes(matrix), 1, matrix.panels());
}

std::size_t ReadingRoom::piece_bytes(const Matrix& matrix) {
  return panels(matrix) * stored_panel_bytes(matrix);
}

std::size_t ReadingRoom::bytes(std::size_t largest_piece) {
  return 2 * half_of_room(largest_piece);
}

ReadingRoom::ReadingRoom(std::byte* memory, std::size_t largest_piece, bool reads_uncached)
    : rows_(memory),
      passage_(memory + half_of_room(largest_piece),
               reads_uncached ? half_of_room(largest_piece) : 0) {}

void ReadingRoom::read(const kernels::Kernels& kernels, const Matrix& matrix,
                       std::size_t first_panel, std::size_t count, std::byte* out) {
  using kernels::kPanelRows;
  const UncachedReads uncached(passage_);
  const formats::ScatteredReads scattered(source_);
  const std::size_t row_bytes = formats::row_bytes(matrix.type, matrix.columns);
  for (const std::size_t end = first_panel + count; first_panel < end;) {
    const std::size_t now = std::min(panels(matrix), end - first_panel);
    const std::size_t rows = std::min(now * kPanelRows, matrix.rows - first_panel * kPanelRows);
    matrix.stored->read(first_panel * kPanelRows, rows, rows_);
    std::fill(rows_ + rows * row_bytes, rows_ + now * kPanelRows * row_bytes, std::byte{});
    for (std::size_t i = 0; i < now; ++i, out += matrix.panel_bytes) {
      kernels.pack_panel(matrix.type, rows_ + i * kPanelRows * row_bytes, matrix.columns, out);
    }
    first_panel += now;
  }
}

}  // namespace lockstep::cpu
