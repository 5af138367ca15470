#include "engine/loop/encoding_queue.h"

#include <algorithm>

namespace lockstep::engine {

void EncodingQueue::advance(std::span<const std::unique_ptr<Choice>> running) {
  release(running);
  for (const std::unique_ptr<Choice>& choice : running) {
    model::PlacedChunk* placed = choice->reached_chunk();
    if (placed != nullptr && std::ranges::count(entries_, placed, &Entry::placed) == 0) {
      entries_.push_back(Entry{placed});
    }
  }
  const auto next = std::ranges::find_if(entries_, &Entry::waits);
  if (next == entries_.end()) return;
  model::PlacedChunk& placed = *next->placed;
  try {
    if (!next->encoding) next->encoding = placed.chunk->encode(placed.salt);
    placed.rows = next->encoding->advance();
    if (placed.rows) next->encoding.reset();
  } catch (...) {
    entries_.erase(next);
    for (const std::unique_ptr<Choice>& choice : running) {
      if (choice->reached_chunk() == &placed) choice->fail();
    }
  }
}

void EncodingQueue::release(std::span<const std::unique_ptr<Choice>> running) {
  const auto is_unwanted = [&](const Entry& entry) {
    return std::ranges::none_of(running, [&](const std::unique_ptr<Choice>& choice) {
      return choice->reached_chunk() == entry.placed;
    });
  };
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (is_unwanted(*entry)) {
      entry->placed->rows.reset();
      entry = entries_.erase(entry);
    } else {
      ++entry;
    }
  }
}

bool EncodingQueue::busy() const { return std::ranges::any_of(entries_, &Entry::waits); }

}  // namespace lockstep::engine
