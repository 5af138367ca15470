// A map with a limit in bytes, which forgets its least recently used entries first.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <utility>

namespace lockstep {

/// The caller says how many bytes each entry holds, and does any locking. If an allocation fails,
/// the cache stays consistent.
template <class Key, class Value>
class LruCache {
 public:
  explicit LruCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  std::size_t max_bytes() const { return max_bytes_; }

  /// Counts as a use. It gives null if the key is absent, and is valid until the next change.
  template <class Lookup>
  Value* find(const Lookup& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    order_.splice(order_.end(), order_, found->second.place);
    return &found->second.value;
  }

  /// Replaces any entry with this key. An entry that is larger than the whole cache is not kept.
  void add(Key key, Value value, std::size_t bytes) {
    erase(key);
    if (bytes > max_bytes_) return;
    while (bytes_ + bytes > max_bytes_) erase(*order_.front());
    Order place(1);
    const auto added =
        entries_.emplace(std::move(key), Entry{std::move(value), bytes, place.begin()}).first;
    place.front() = &added->first;
    order_.splice(order_.end(), place);
    bytes_ += bytes;
  }

  /// Says whether the key was there.
  template <class Lookup>
  bool erase(const Lookup& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return false;
    bytes_ -= found->second.bytes;
    order_.erase(found->second.place);
    entries_.erase(found);
    return true;
  }

  /// Returns the bytes that it held.
  std::size_t clear() {
    order_.clear();
    entries_.clear();
    return std::exchange(bytes_, 0);
  }

 private:
  using Order = std::list<const Key*>;

  struct Entry {
    Value value;
    std::size_t bytes;
    typename Order::iterator place;
  };

  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::map<Key, Entry, std::less<>> entries_;
  Order order_;  // The least recently used comes first.
};

}  // namespace lockstep
