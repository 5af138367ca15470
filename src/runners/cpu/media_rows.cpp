#include "runners/cpu/media_rows.h"

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "base/error.h"
#include "model/media.h"

namespace lockstep::cpu {
namespace {

std::span<const model::PlacedChunk> chunks_of(const model::Feed& feed) {
  if (feed.media == nullptr) return {};
  return *feed.media;
}

void check_media_values(const model::InputRows& rows, int count, int row_width) {
  if (rows.count != count || std::ssize(rows.values) != std::int64_t{count} * row_width) {
    fail(ErrorKind::invalid_argument, "{} values are not {} rows of the model's input width, {}",
         rows.values.size(), count, row_width);
  }
}

void check_placed_chunk(const model::PlacedChunk& placed, const model::Feed& feed, int length,
                        int row_width) {
  const int count = placed.end() - placed.start;
  const model::InputRows& layout = placed.chunk->layout();
  check_media_values(placed.encoded(), count, row_width);
  if (!layout.coordinates.empty() && std::ssize(layout.coordinates) != std::int64_t{count} * 4) {
    fail(ErrorKind::invalid_argument, "{} rows have {} coordinates; expected 4 for each", count,
         layout.coordinates.size());
  }
  const int firm_end = length + static_cast<int>(feed.size()) - feed.tentative;
  if (!layout.causal && (placed.start < length || placed.end() > firm_end)) {
    fail(ErrorKind::invalid_argument,
         "the {} rows from position {} see each other, so one feed must hold them all, with none "
         "tentative",
         count, placed.start);
  }
}

}  // namespace

void check_media(const model::Feed& feed, int length, int row_width) {
  if (feed.rows != nullptr) {
    if (!feed.rows->causal || !feed.rows->coordinates.empty()) {
      fail(ErrorKind::unsupported,
           "outside a chunk, the native runner takes only causal rows without coordinates");
    }
    check_media_values(*feed.rows, feed.rows->count, row_width);
  }
  const model::PlacedChunk* checked = nullptr;
  int position = length;
  for (const Token token : feed.tokens) {
    const model::PlacedChunk* placed = model::chunk_at(chunks_of(feed), position);
    if (placed != nullptr ? placed->chunk->tokens()[position - placed->start] != token
                          : is_media(token)) {
      fail(ErrorKind::invalid_argument,
           "the token at position {} does not match the images and sounds that are given",
           position);
    }
    if (placed != nullptr && placed != checked)
      check_placed_chunk(*placed, feed, length, row_width);
    checked = placed;
    ++position;
  }
}

bool has_media_rows(const model::Feed& feed) {
  return feed.rows != nullptr || std::ranges::any_of(feed.tokens, is_media);
}

std::span<const float> media_row(const FeedRows& feed, int position) {
  const auto row_of = [position](const model::InputRows& rows, int start) {
    const std::size_t width = rows.values.size() / rows.count;
    return std::span(rows.values).subspan((position - start) * width, width);
  };
  if (feed.feed->rows != nullptr) return row_of(*feed.feed->rows, feed.sequence->length());
  const model::PlacedChunk* placed = model::chunk_at(chunks_of(*feed.feed), position);
  return placed != nullptr ? row_of(*placed->rows, placed->start) : std::span<const float>();
}

Coordinates coordinates_at(const FeedRows& feed, int position) {
  int lag = 0;  // of the coordinates behind the positions
  for (const model::PlacedChunk& placed : chunks_of(*feed.feed)) {
    if (placed.start > position) break;
    const model::InputRows& layout = placed.chunk->layout();
    if (layout.coordinates.empty()) continue;
    const int count = placed.end() - placed.start;
    if (position < placed.end()) {
      const auto along = [&](int axis) {
        return placed.start - lag + layout.coordinates[axis * count + position - placed.start];
      };
      return {along(0), along(1), along(2)};
    }
    lag += count - layout.positions;
  }
  return {position - lag, position - lag, position - lag};
}

int joined_end(const FeedRows& feed, int position) {
  const model::PlacedChunk* placed = model::chunk_at(chunks_of(*feed.feed), position);
  return placed != nullptr && !placed->chunk->layout().causal ? placed->end() : position + 1;
}

}  // namespace lockstep::cpu
