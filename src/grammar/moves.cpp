#include "grammar/moves.h"

#include <algorithm>

namespace lockstep::grammar {
namespace {

constexpr Move kFinish{.last = true};

std::uint32_t next_count(const Node& node, std::uint32_t count, std::uint32_t enough) {
  return node.max == kUnbounded ? std::min(count + 1, enough) : count + 1;
}

/// Lists what may come between members. Returns whether a member may come at once instead.
bool between_members(const Node& node, const Progress& at, bool complete, bool more,
                     std::vector<Move>& moves) {
  if (at.separated) return true;
  if (complete && at.count >= node.min) moves.push_back(kFinish);
  if (more && at.count > 0) moves.push_back({node.children[0], {at.place, at.count, true}});
  return more && at.count == 0;
}

void ordered_moves(const Node& node, const Progress& at, std::vector<Move>& moves) {
  const std::size_t size = node.members.size();
  const auto required = [&](std::size_t place) -> std::size_t {
    return place < size ? node.members[place].required_from : 0;
  };
  const auto can_finish = [&](std::size_t place, std::size_t count) {
    return count + required(place) <= node.max && count + (size - place) >= node.min;
  };
  const auto can_take = [&](std::size_t place) {
    return place < size && at.count < node.max && can_finish(place, at.count);
  };
  if (!between_members(node, at, required(at.place) == 0, can_take(at.place), moves)) return;
  const Member& member = node.members[at.place];
  if (can_finish(at.place + 1, at.count + 1)) {
    const std::uint32_t count = next_count(node, at.count, std::max(node.min, 1U));
    moves.push_back({member.node, {member.repeats ? at.place : at.place + 1, count}});
  }
  if (!member.required && can_take(at.place + 1)) {
    moves.push_back({kNoText, {at.place + 1, at.count, true}});
  }
}

void unordered_moves(const Node& node, const Progress& at, std::vector<Move>& moves) {
  const std::uint32_t count = next_count(node, at.count, std::max(node.min, 1U));
  std::vector<Move> takes;
  bool complete = true;
  for (std::size_t index = 0; index < node.members.size(); ++index) {
    const Member& member = node.members[index];
    const std::uint64_t bit = std::uint64_t{1} << index;
    if ((at.place & bit) != 0) continue;
    complete = complete && !member.required;
    takes.push_back({member.node, {member.repeats ? at.place : at.place | bit, count}});
  }
  if (between_members(node, at, complete, at.count < node.max && !takes.empty(), moves)) {
    moves.insert(moves.end(), takes.begin(), takes.end());
  }
}

}  // namespace

void list_moves(const Node& node, const Progress& at, std::vector<Move>& moves) {
  moves.clear();
  if (node.kind == NodeKind::sequence) {
    moves.push_back(
        {node.children[at.place], {at.place + 1}, at.place + 1 == node.children.size()});
  } else if (node.kind == NodeKind::choice) {
    for (const NodeId child : node.children) moves.push_back({.child = child, .last = true});
  } else if (node.kind == NodeKind::repeat) {
    if (at.count >= node.min) moves.push_back(kFinish);
    if (at.count < node.max) {
      const std::uint32_t count = next_count(node, at.count, node.min);
      moves.push_back({node.children[0], {.count = count}, count == node.max});
    }
  } else if (node.any_order) {
    unordered_moves(node, at, moves);
  } else {
    ordered_moves(node, at, moves);
  }
}

}  // namespace lockstep::grammar
