// Reads and repacks the panels of a matrix that stays in the model's file.
#pragma once

#include <cstddef>
#include <span>

#include "formats/scattered_reads.h"
#include "runners/cpu/weights.h"

namespace lockstep::cpu {

/// One thread's buffers, in memory that it does not own. A piece is as many whole panels as suit
/// one request to the disk, and still lie in the processor's cache for the checks and the
/// repacking.
class ReadingRoom {
 public:
  /// In a piece of this matrix.
  static std::size_t panels(const Matrix& matrix);
  /// Of such a piece, as the file holds it.
  static std::size_t piece_bytes(const Matrix& matrix);
  /// The memory for pieces of up to this size. It is whole pages.
  static std::size_t bytes(std::size_t largest_piece);

  /// `memory` starts on a page. See UncachedReads for the last argument.
  ReadingRoom(std::byte* memory, std::size_t largest_piece, bool reads_uncached);

  void read(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t first_panel,
            std::size_t count, std::byte* out);
  /// Frees the source of a transposed matrix, which read() keeps for that matrix's next piece.
  void drop_source() { source_.reset(); }

 private:
  std::byte* rows_;
  std::span<std::byte> passage_;
  formats::HeldSource source_;
};

}  // namespace lockstep::cpu
