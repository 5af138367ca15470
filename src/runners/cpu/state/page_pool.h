// The allocator behind all of a sequence's state, with copy on write.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "kernels/layout.h"
#include "os/memory.h"
#include "os/thread_pool.h"

namespace lockstep::cpu {

/// Blocks of one size, shared by counting references. Freed ones are kept for the next taker.
class PagePool {
  struct alignas(kernels::kCacheLine) Header {
    PagePool* pool;
    Header* next_free;
    int references;
  };

 public:
  /// Freed pages past this go back to the system. All pools share one budget, so what one has freed
  /// must be there for another to take.
  static constexpr std::size_t kMaxSpareBytes = std::size_t{128} << 20;

  /// A reference to a page, or to none. It must not outlive its pool.
  class Page {
   public:
    Page() = default;
    Page(const Page& other) : Page(other.header_) {}
    Page(Page&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
    Page& operator=(Page other) noexcept {
      std::swap(header_, other.header_);
      return *this;
    }
    ~Page() {
      if (header_ != nullptr && --header_->references == 0) header_->pool->release(header_);
    }

    explicit operator bool() const { return header_ != nullptr; }
    bool shared() const { return header_ != nullptr && header_->references > 1; }
    std::byte* data() const { return reinterpret_cast<std::byte*>(header_ + 1); }

   private:
    friend PagePool;
    explicit Page(Header* header) : header_(header) {
      if (header_ != nullptr) ++header_->references;
    }

    Header* header_ = nullptr;
  };

  explicit PagePool(std::size_t page_bytes);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // A page may be many megabytes. `threads`, whose Lease the caller holds, share the writing of it.

  /// A page of zeros, so that a saved state never holds another sequence's leftovers.
  Page take(ThreadPool* threads = nullptr);
  /// Copy on write: replaces a shared page by a copy of its own.
  void unshare(Page& page, ThreadPool* threads = nullptr);

  std::size_t page_bytes() const { return page_bytes_; }
  std::size_t used_bytes() const { return used_pages_ * page_bytes_; }
  /// With the free pages that are still in memory.
  std::size_t held_bytes() const { return (used_pages_ + spare_pages_) * page_bytes_; }
  /// Gives the system back all that is not in use.
  void release_memory();

 private:
  Page take_dirty(ThreadPool* threads);
  Header* carve(ThreadPool* threads);
  void release(Header* header);
  void discard(Header* header);

  std::size_t page_bytes_;
  std::size_t used_pages_ = 0;
  std::size_t spare_pages_ = 0;
  Header* spare_ = nullptr;      // free, and still in memory
  Header* discarded_ = nullptr;  // free, and given back but for its header
  std::vector<Memory> slabs_;
  std::span<std::byte> untouched_;  // the rest of the last slab
  bool untouched_is_zero_ = true;
};

using Page = PagePool::Page;

}  // namespace lockstep::cpu
