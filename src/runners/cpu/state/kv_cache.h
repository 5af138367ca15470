// The paged KV cache of one sequence.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "model/runner.h"
#include "runners/cpu/state/page_pool.h"

namespace lockstep::cpu {

/// The attention layers that have one window. A page holds 32 positions of all their heads.
struct KvGroup {
  int window = 0;  // 0 is unlimited
  std::size_t page_bytes = 0;
  /// A trained drafter can do without the past. So its pages never stop a sequence from being cut
  /// or loaded, and it goes on with what is left of them.
  bool is_drafters = false;

  /// The first position that the token at `position` attends to.
  int first_seen(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }

  /// The most that a sequence of `length` holds while it is fed `chunk` tokens at a time.
  std::size_t peak_bytes(int length, int chunk) const;
};

/// One sequence's pages in one group. A copy shares them.
class KvPages {
 public:
  /// Has room for `max_length` positions, so that growing allocates nothing from the heap.
  KvPages(const KvGroup& group, PagePool& pool, int max_length);
  KvPages(const KvPages& other);
  KvPages(KvPages&&) noexcept = default;
  KvPages& operator=(KvPages&&) noexcept = default;

  const KvGroup& group() const { return *group_; }

  /// The page that holds positions from `32 * index`; null if the sequence does not hold it.
  std::byte* page(std::size_t index) const {
    return index < pages_.size() && pages_[index] ? pages_[index].data() : nullptr;
  }

  /// Makes positions `begin` to `end` writable.
  void open(int begin, int end, ThreadPool& threads);
  std::size_t bytes_to_open(int begin, int end) const;

  /// Frees the pages that no token from `position` on attends to.
  void slide(int position);

  /// Whether a token at `position` would find all that it attends to.
  bool can_resume(int position) const;
  void truncate(int length);

  /// The pages hold every position from this one to the sequence's end.
  int first_held() const {
    return std::max(first_written_, static_cast<int>(first_ * kernels::kPagePositions));
  }
  /// For a drafter's group: holds nothing of a sequence of this length.
  void forget(int length);

  std::size_t exclusive_bytes() const;
  void save(int length, const model::StateWriter& write) const;
  void load(int length, const model::StateReader& read);

 private:
  const KvGroup* group_;
  PagePool* pool_;
  std::size_t first_ = 0;  // those before it have left the window
  int first_written_ = 0;  // above 0 only after forget()
  std::vector<Page> pages_;
};

}  // namespace lockstep::cpu
