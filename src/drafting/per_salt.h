// What a drafter remembers between requests is kept apart for each salt, and so for each tenant.
// The number of salts has no limit, so the values of those that were idle longest are dropped.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>

#include "model/salt.h"

namespace lockstep::drafting {

template <class Value>
class PerSalt {
 public:
  /// Null if there is no value for this salt.
  Value* find(model::Salt salt) {
    const auto found = slots_.find(salt);
    return found != slots_.end() ? &found->second.value : nullptr;
  }

  /// Makes the value if it is missing, and marks it as the newest.
  Value& edit(model::Salt salt) {
    Slot& slot = slots_[salt];
    slot.edited = ++edits_;
    return slot.value;
  }

  template <class Weigh>
  std::size_t total(const Weigh& weigh) const {
    std::size_t sum = 0;
    for (const auto& [salt, slot] : slots_) sum += weigh(slot.value);
    return sum;
  }

  /// Drops the oldest values until `weigh` sums to at most `limit`. The newest always stays.
  template <class Weigh>
  void trim(std::size_t limit, const Weigh& weigh) {
    const auto age = [](const auto& entry) { return entry.second.edited; };
    while (slots_.size() > 1 && total(weigh) > limit) {
      slots_.erase(std::ranges::min_element(slots_, {}, age));
    }
  }

 private:
  struct Slot {
    Value value;
    std::uint64_t edited = 0;
  };

  std::map<model::Salt, Slot> slots_;
  std::uint64_t edits_ = 0;
};

}  // namespace lockstep::drafting
