#include "grammar/prune.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lockstep::grammar {
namespace {

/// For each node, the nodes that use it.
class Parents {
 public:
  explicit Parents(const std::vector<Node>& nodes) : starts_(nodes.size() + 1) {
    const auto for_each_edge = [&](auto&& visit) {
      for (NodeId parent = 0; parent < nodes.size(); ++parent) {
        for (const NodeId child : nodes[parent].children) visit(parent, child);
        for (const Member& member : nodes[parent].members) visit(parent, member.node);
      }
    };
    for_each_edge([&](NodeId, NodeId child) { ++starts_[child]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    parents_.resize(starts_.back());
    for_each_edge([&](NodeId parent, NodeId child) { parents_[--starts_[child]] = parent; });
  }

  std::span<const NodeId> of(NodeId node) const {
    return std::span(parents_).subspan(starts_[node], starts_[node + 1] - starts_[node]);
  }

 private:
  std::vector<std::uint32_t> starts_;
  std::vector<NodeId> parents_;
};

using NodeFlags = std::vector<std::uint8_t>;

bool members_match(const Node& node, const NodeFlags& matches) {
  std::uint32_t required = 0;
  std::uint32_t available = 0;
  for (const Member& member : node.members) {
    if (member.required && !matches[member.node]) return false;
    required += member.required ? 1 : 0;
    available += matches[member.node];
  }
  const std::uint32_t fewest = std::max(required, node.min);
  return fewest <= std::min(available, node.max) && (fewest <= 1 || matches[node.children[0]]);
}

/// The nodes that match some text made only of the terminals that `usable` accepts.
template <class Usable>
NodeFlags matching_nodes(Grammar& grammar, const Parents& parents, Usable&& usable) {
  NodeFlags matches(grammar.nodes.size());
  const auto known = [&](NodeId child) { return matches[child] != 0; };
  const auto holds = [&](const Node& node) {
    grammar.expressions.budget().spend(node.children.size() + node.members.size());
    switch (node.kind) {
      case NodeKind::sequence: return std::ranges::all_of(node.children, known);
      case NodeKind::choice: return std::ranges::any_of(node.children, known);
      case NodeKind::repeat: return node.min == 0 || known(node.children[0]);
      case NodeKind::members: return members_match(node, matches);
      default: return usable(node);
    }
  };
  NodeFlags queued(matches.size(), 1);
  std::vector<NodeId> queue(matches.size());
  std::iota(queue.begin(), queue.end(), 0);
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const NodeId node = queue[next];
    if (!holds(grammar.nodes[node])) {
      queued[node] = 0;
      continue;
    }
    matches[node] = 1;
    for (const NodeId parent : parents.of(node)) {
      if (std::exchange(queued[parent], 1) == 0) queue.push_back(parent);
    }
  }
  return matches;
}

void drop_dead_options(Node& node, const NodeFlags& alive) {
  if (node.kind == NodeKind::choice) {
    std::erase_if(node.children, [&](NodeId child) { return !alive[child]; });
  } else if (node.kind == NodeKind::repeat) {
    if (!alive[node.children[0]]) node.max = 0;
  } else if (node.kind == NodeKind::members) {
    if (!alive[node.children[0]]) node.max = std::min(node.max, 1U);
    std::erase_if(node.members, [&](const Member& member) { return !alive[member.node]; });
    std::uint32_t required = 0;
    for (auto member = node.members.rbegin(); member != node.members.rend(); ++member) {
      required += member->required ? 1 : 0;
      member->required_from = required;
    }
  }
}

}  // namespace

bool prune(Grammar& grammar) {
  const Parents parents(grammar.nodes);
  const NodeFlags alive = matching_nodes(grammar, parents, [](const Node&) { return true; });
  const NodeFlags nullable = matching_nodes(
      grammar, parents, [&](const Node& node) { return grammar.expressions.nullable(node.expr); });
  for (NodeId id = 0; id < grammar.nodes.size(); ++id) {
    Node& node = grammar.nodes[id];
    node.nullable = nullable[id] != 0;
    if (node.kind == NodeKind::repeat && node.nullable) node.min = 0;
    if (node.token >= 0) grammar.named_tokens.push_back(node.token);
    drop_dead_options(node, alive);
  }
  sort_unique(grammar.named_tokens);
  return alive[grammar.root] != 0;
}

}  // namespace lockstep::grammar
