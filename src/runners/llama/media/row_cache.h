#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <utility>

#include "model/runner.h"
#include "runners/llama/media/digest.h"

namespace lockstep::llama {

/// The rows of the chunks that were used last. They serve when the text before an image changes,
/// or when its state was never kept.
class RowCache {
 public:
  using Rows = std::shared_ptr<const model::InputRows>;

  explicit RowCache(std::uint64_t max_bytes) : max_bytes_(max_bytes) {}

  /// Null if they are not here.
  Rows find(const MediaDigest& digest) {
    const auto found = std::ranges::find(entries_, digest, &Entry::first);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->second;
  }

  void add(const MediaDigest& digest, const Rows& rows) {
    if (bytes_of(rows) > max_bytes_) return;
    entries_.emplace_front(digest, rows);
    for (bytes_ += bytes_of(rows); bytes_ > max_bytes_; entries_.pop_back()) {
      bytes_ -= bytes_of(entries_.back().second);
    }
  }

 private:
  using Entry = std::pair<MediaDigest, Rows>;

  static std::uint64_t bytes_of(const Rows& rows) {
    return std::span(rows->values).size_bytes() + std::span(rows->coordinates).size_bytes();
  }

  std::uint64_t max_bytes_;
  std::uint64_t bytes_ = 0;
  std::list<Entry> entries_;  // the newest first
};

}  // namespace lockstep::llama
