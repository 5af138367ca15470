#include "model/media.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace lockstep::model {

const InputRows& PlacedChunk::encoded() const {
  if (!rows) {
    fail(ErrorKind::invalid_argument, "the image or sound at position {} is not encoded", start);
  }
  return *rows;
}

const PlacedChunk* chunk_at(std::span<const PlacedChunk> chunks, int position) {
  const auto after = std::ranges::upper_bound(chunks, position, {}, &PlacedChunk::start);
  if (after == chunks.begin() || position >= std::prev(after)->end()) return nullptr;
  return &*std::prev(after);
}

}  // namespace lockstep::model
