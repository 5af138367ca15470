#include "grammar/parser/chart.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {

Chart::Chart(const Grammar& grammar, Budget& budget)
    : grammar_(grammar), budget_(budget), arena_(budget), kernels_(budget) {}

ItemId Chart::start() { return intern({.node = kStart}); }

ItemId Chart::intern(const Item& item) {
  const std::uint64_t frame = scramble(pair_key(item.origin, item.callee)) + item.progress.place;
  const std::uint64_t hash = scramble(scramble(frame) + pair_key(item.node, item.progress.count));
  const ItemId found = item_ids_.find(hash, [&](ItemId id) { return items_[id] == item; });
  if (found != kAbsent) return found;
  budget_.charge(sizeof(Item) + sizeof(round_) + IdTable::kBytesPerId);
  const auto id = static_cast<ItemId>(items_.size());
  items_.push_back(item);
  reached_in_.push_back(0);
  item_ids_.insert(hash, id);
  return id;
}

void Chart::reach(ItemId item) {
  budget_.spend(1);
  ++steps_;
  if (std::exchange(reached_in_[item], round_) != round_) pending_.push_back(item);
}

std::span<const Chart::Call> Chart::callers(const Item& item) const {
  const std::span<const Call> calls = sets_[item.origin].calls;
  return {std::ranges::lower_bound(calls, item.callee, {}, &Call::callee),
          std::ranges::upper_bound(calls, item.callee, {}, &Call::callee)};
}

// A return names the set in which its node began. Left in a kernel, it would chain each set to the
// one before, and a rule that takes one character at a time would never meet a set twice.
std::span<const ItemId> Chart::without_returns(std::span<const ItemId> kernel) {
  resolved_.clear();
  for (const ItemId id : kernel) {
    const Item& item = items_[id];
    if (item.node != kReturn || item.origin == kAbsent) {
      resolved_.push_back(id);
      continue;
    }
    const std::span<const Call> calls = callers(item);
    budget_.spend(calls.size());
    for (const Call& call : calls) resolved_.push_back(call.then);
  }
  sort_unique(resolved_);
  return resolved_;
}

Chart::SetId Chart::close(std::span<const ItemId> kernel) {
  kernel = without_returns(kernel);
  const SetId set = kernels_.intern(kernel);
  if (set == sets_.size()) sets_.emplace_back();
  if (sets_[set].closed) return set;
  const std::uint64_t steps_before = steps_;
  ++round_;
  pending_.clear();
  scans_.clear();
  calls_.clear();
  for (const ItemId item : kernel) reach(item);
  while (!pending_.empty()) {
    const Item item = items_[pending_.back()];
    pending_.pop_back();
    if (item.node == kReturn) {
      finish(item, set);
    } else if (item.node == kStart) {
      take(item, {.child = grammar_.root, .last = true}, set);
    } else {
      list_moves(grammar_.nodes[item.node], item.progress, moves_);
      for (const Move& move : moves_) take(item, move, set);
    }
  }
  sort_unique(calls_);
  sets_[set] = {true, arena_.copy<Scan>(scans_), arena_.copy<Call>(calls_), steps_ - steps_before};
  return set;
}

void Chart::finish(const Item& item, SetId set) {
  if (item.origin == kAbsent) {
    scans_.push_back({kEndOfText, kAbsent});
  } else if (item.origin != set) {  // take() has already passed over a callee that matched no text.
    for (const Call& call : callers(item)) reach(call.then);
  }
}

void Chart::take(const Item& item, const Move& move, SetId set) {
  const Node& child = grammar_.nodes[move.child];
  const bool terminal = child.kind < NodeKind::sequence;
  if (move.last && !terminal) {
    reach(intern({move.child, item.origin, item.callee}));
    return;
  }
  const ItemId then = move.last ? intern({kReturn, item.origin, item.callee})
                                : intern({item.node, item.origin, item.callee, move.next});
  if (!terminal) {
    calls_.push_back({move.child, then});
    reach(intern({move.child, set, move.child}));
  } else if (move.child != kNoText) {
    scans_.push_back({move.child, then});
  }
  // An empty turn of a repeat would only count up to its bound.
  if (child.nullable && (move.last || grammar_.nodes[item.node].kind != NodeKind::repeat)) {
    reach(then);
  }
}

}  // namespace lockstep::grammar
