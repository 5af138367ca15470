#include "runners/cpu/state/page_pool.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace lockstep::cpu {
namespace {

// Calls `write(offset, size)` for pieces that take a few microseconds each.
template <class Write>
void write_in_pieces(ThreadPool* threads, std::size_t bytes, const Write& write) {
  constexpr std::size_t piece = std::size_t{64} << 10;
  if (threads == nullptr) return write(0, bytes);
  threads->for_each(kernels::divide_up(bytes, piece), [&](std::size_t i, int) {
    write(i * piece, std::min(piece, bytes - i * piece));
  });
}

// The system clears a huge page at its first touch, which takes as long as a few layers do on many
// cores. So a slab is touched in stretches of one huge page for each thread. This touches those
// that start among the unused bytes from `begin` to `end`.
void touch_ahead(ThreadPool& threads, const Memory& slab, std::size_t begin, std::size_t end) {
  const std::size_t stretch = threads.size() * kHugePageBytes;
  const std::size_t first = kernels::round_up(begin, stretch);
  const std::size_t last = std::min(kernels::round_up(end, stretch), slab.size());
  if (first >= last) return;
  threads.for_each((last - first) / kHugePageBytes,
                   [&](std::size_t i, int) { slab.data()[first + i * kHugePageBytes] = {}; });
}

}  // namespace

PagePool::PagePool(std::size_t page_bytes) : page_bytes_(page_bytes) {
  slabs_.reserve(256);  // so that a decode step does not grow the list
}

Page PagePool::take(ThreadPool* threads) {
  const bool used_before = spare_ != nullptr || discarded_ != nullptr || !untouched_is_zero_;
  Page page = take_dirty(threads);
  if (!used_before) return page;
  write_in_pieces(threads, page_bytes_, [&](std::size_t at, std::size_t size) {
    std::memset(page.data() + at, 0, size);
  });
  return page;
}

void PagePool::unshare(Page& page, ThreadPool* threads) {
  if (!page.shared()) return;
  Page copy = take_dirty(threads);
  write_in_pieces(threads, page_bytes_, [&](std::size_t at, std::size_t size) {
    std::memcpy(copy.data() + at, page.data() + at, size);
  });
  page = std::move(copy);
}

Page PagePool::take_dirty(ThreadPool* threads) {
  Header* header = nullptr;
  if (spare_ != nullptr) {
    header = std::exchange(spare_, spare_->next_free);
    --spare_pages_;
  } else if (discarded_ != nullptr) {
    header = std::exchange(discarded_, discarded_->next_free);
  } else {
    header = carve(threads);
  }
  ++used_pages_;
  return Page(header);
}

PagePool::Header* PagePool::carve(ThreadPool* threads) {
  constexpr std::size_t slab_pages = 64;
  constexpr std::size_t max_slab_bytes = std::size_t{64} << 20;
  const std::size_t bytes = sizeof(Header) + kernels::round_up(page_bytes_, kernels::kCacheLine);
  if (untouched_.empty()) {
    const std::size_t pages = std::clamp<std::size_t>(max_slab_bytes / bytes, 1, slab_pages);
    const Memory& slab = slabs_.emplace_back(pages * bytes);
    untouched_ = {slab.data(), slab.size()};
    untouched_is_zero_ = true;
  }
  if (threads != nullptr && threads->size() > 1) {
    const std::size_t used = slabs_.back().size() - untouched_.size();
    touch_ahead(*threads, slabs_.back(), used, used + bytes);
  }
  auto* header = new (untouched_.data()) Header{.pool = this};
  untouched_ = untouched_.subspan(bytes);
  return header;
}

void PagePool::release(Header* header) {
  --used_pages_;
  if (spare_pages_ * page_bytes_ < kMaxSpareBytes) {
    header->next_free = std::exchange(spare_, header);
    ++spare_pages_;
  } else {
    discard(header);
  }
}

void PagePool::discard(Header* header) {
  header->next_free = std::exchange(discarded_, header);
  discard_pages({reinterpret_cast<std::byte*>(header + 1), page_bytes_});
}

void PagePool::release_memory() {
  spare_pages_ = 0;
  if (used_pages_ == 0) {
    spare_ = discarded_ = nullptr;
    untouched_ = {};
    slabs_.clear();
    return;
  }
  while (spare_ != nullptr) discard(std::exchange(spare_, spare_->next_free));
  // Huge pages and touch_ahead() have brought some of it into memory.
  discard_pages(untouched_);
  untouched_is_zero_ = false;
}

}  // namespace lockstep::cpu
