#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "grammar/moves.h"

namespace lockstep::grammar {

using ItemId = std::uint32_t;

/// A terminal that may come next, and the item that follows it.
struct Scan {
  NodeId terminal;
  ItemId then;
  auto operator<=>(const Scan&) const = default;
};

/// Earley sets, each made once. A set is named by the items that it grew from, and not by its
/// place in the text, so equal parser stacks get equal ids however they were reached.
class Chart {
 public:
  using SetId = std::uint32_t;

  /// Stands for a terminal in the sets where the whole grammar has been matched.
  static constexpr NodeId kEndOfText = kAbsent;

  Chart(const Grammar& grammar, Budget& budget);

  /// The item before the whole grammar.
  ItemId start();

  /// The set of all that follows from `kernel`.
  SetId close(std::span<const ItemId> kernel);

  std::span<const Scan> scans(SetId set) const { return sets_[set].scans; }

  /// The steps that closing the set took. They depend on its kernel alone, and on no cache.
  std::uint64_t steps(SetId set) const { return sets_[set].steps; }

 private:
  static constexpr NodeId kStart = kAbsent - 1;
  static constexpr NodeId kReturn = kAbsent;

  /// A node that is under way. When it ends, the callers of `callee` in the set `origin` go on.
  /// A node in last place takes over these two from its parent, so right recursion needs no stack.
  struct Item {
    NodeId node = kReturn;
    SetId origin = kAbsent;
    NodeId callee = kAbsent;
    Progress progress;
    bool operator==(const Item&) const = default;
  };

  struct Call {
    NodeId callee;
    ItemId then;
    auto operator<=>(const Call&) const = default;
  };

  struct Set {
    bool closed = false;
    std::span<const Scan> scans;
    std::span<const Call> calls;  // Sorted.
    std::uint64_t steps = 0;
  };

  ItemId intern(const Item& item);
  std::span<const Call> callers(const Item& item) const;
  std::span<const ItemId> without_returns(std::span<const ItemId> kernel);
  void reach(ItemId item);
  void finish(const Item& item, SetId set);
  void take(const Item& item, const Move& move, SetId set);

  const Grammar& grammar_;
  Budget& budget_;
  Arena arena_;
  std::vector<Item> items_;
  IdTable item_ids_;
  ListInterner<ItemId> kernels_;
  std::vector<Set> sets_;

  // Scratch for close().
  std::uint64_t round_ = 0;
  std::uint64_t steps_ = 0;
  std::vector<std::uint64_t> reached_in_;  // [items] the last round that reached each.
  std::vector<ItemId> resolved_;
  std::vector<ItemId> pending_;
  std::vector<Move> moves_;
  std::vector<Scan> scans_;
  std::vector<Call> calls_;
};

}  // namespace lockstep::grammar
