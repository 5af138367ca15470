// Hash tables for small integers and short lists. A mask makes hundreds of lookups in a few
// microseconds, which leaves no time for a node allocation in each insertion.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "base/hash.h"
#include "grammar/limits.h"

namespace lockstep::grammar {

constexpr std::uint32_t kAbsent = UINT32_MAX;

constexpr std::uint64_t pair_key(std::uint32_t high, std::uint32_t low) {
  return std::uint64_t{high} << 32 | low;
}

/// One to one, so equal results mean equal keys.
constexpr std::uint64_t scramble(std::uint64_t key) {
  key = (key ^ key >> 32) * 0x9e3779b97f4a7c15;
  return key ^ key >> 29;
}

/// Finds ids by the hash of what they stand for.
class IdTable {
 public:
  static constexpr std::size_t kBytesPerId = 40;

  template <class Equal>
  std::uint32_t find(std::uint64_t hash, Equal&& equal) const {
    for (std::size_t at = hash & mask_; slots_[at].id != kAbsent; at = (at + 1) & mask_) {
      if (slots_[at].hash == hash && equal(slots_[at].id)) return slots_[at].id;
    }
    return kAbsent;
  }

  void insert(std::uint64_t hash, std::uint32_t id) {
    if (2 * ++size_ > slots_.size()) grow();
    place({hash, id});
  }

  void clear() {
    slots_.assign(kFirstSize, {});
    mask_ = kFirstSize - 1;
    size_ = 0;
  }

 private:
  static constexpr std::size_t kFirstSize = 64;

  struct Slot {
    std::uint64_t hash = 0;
    std::uint32_t id = kAbsent;
  };

  void place(const Slot& slot) {
    std::size_t at = slot.hash & mask_;
    while (slots_[at].id != kAbsent) at = (at + 1) & mask_;
    slots_[at] = slot;
  }

  void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    mask_ = slots_.size() - 1;
    for (const Slot& slot : old) {
      if (slot.id != kAbsent) place(slot);
    }
  }

  std::vector<Slot> slots_{kFirstSize};
  std::size_t mask_ = kFirstSize - 1;
  std::size_t size_ = 0;
};

/// A map from 64-bit keys to ids.
class IdMap {
 public:
  std::uint32_t find(std::uint64_t key) const {
    return table_.find(scramble(key), [](std::uint32_t) { return true; });
  }

  /// Returns `id`.
  std::uint32_t insert(std::uint64_t key, std::uint32_t id) {
    table_.insert(scramble(key), id);
    return id;
  }

 private:
  IdTable table_;
};

/// Allocates arrays that never move, and frees them all when it is destroyed.
class Arena {
 public:
  explicit Arena(Budget& budget) : budget_(budget) {}

  template <class T>
  std::span<T> filled(std::size_t size, T value) {
    T* data = allocate<T>(size);
    std::uninitialized_fill_n(data, size, value);
    return {data, size};
  }

  template <class T>
  std::span<const T> copy(std::span<const T> items) {
    T* data = allocate<T>(items.size());
    std::uninitialized_copy(items.begin(), items.end(), data);
    return {data, items.size()};
  }

 private:
  template <class T>
  T* allocate(std::size_t size) {
    static_assert(std::is_trivially_destructible_v<T>);
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    const std::size_t bytes = size * sizeof(T);
    budget_.charge(bytes);
    if (std::align(alignof(T), bytes, next_, room_) == nullptr) add_block(bytes);
    T* data = static_cast<T*>(next_);
    next_ = data + size;
    room_ -= bytes;
    return data;
  }

  // Apple's systems have std::pmr only from macOS 14 and iOS 17.
  void add_block(std::size_t least) {
    const std::size_t bytes = std::max(least, block_bytes_);
    next_ = blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
    room_ = bytes;
    block_bytes_ += block_bytes_ / 2;
  }

  Budget& budget_;
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
  std::size_t block_bytes_ = 1024;  // Of the next block.
  void* next_ = nullptr;
  std::size_t room_ = 0;
};

/// Gives equal lists one id. Ids count from zero, and a list never moves.
template <class T>
class ListInterner {
 public:
  explicit ListInterner(Budget& budget) : budget_(budget), arena_(budget) {}

  std::uint32_t intern(std::span<const T> list) {
    static_assert(std::has_unique_object_representations_v<T>);
    const std::uint64_t hash = hash_bytes(std::as_bytes(list));
    const std::uint32_t found = table_.find(hash, [&](std::uint32_t id) {
      return std::equal(list.begin(), list.end(), lists_[id].begin(), lists_[id].end());
    });
    if (found != kAbsent) return found;
    budget_.charge(IdTable::kBytesPerId + sizeof(list));
    lists_.push_back(arena_.copy(list));
    table_.insert(hash, size() - 1);
    return size() - 1;
  }

  std::span<const T> operator[](std::uint32_t id) const { return lists_[id]; }
  std::uint32_t size() const { return static_cast<std::uint32_t>(lists_.size()); }

 private:
  Budget& budget_;
  Arena arena_;
  std::vector<std::span<const T>> lists_;
  IdTable table_;
};

template <class T>
void sort_unique(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace lockstep::grammar
