#include "grammar/rules.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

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
    if ((at.place & bit) != 0) {
      if (member.recurs) takes.push_back({member.node, {at.place, at.count}});
      continue;
    }
    complete = complete && !member.required;
    takes.push_back({member.node, {member.repeats ? at.place : at.place | bit, count}});
  }
  if (between_members(node, at, complete, at.count < node.max && !takes.empty(), moves)) {
    moves.insert(moves.end(), takes.begin(), takes.end());
  }
}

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

Rules::Rules(Grammar& grammar)
    : grammar_(grammar),
      automaton_(grammar.expressions),
      spellers_{Speller(grammar.expressions, Quoting::raw),
                Speller(grammar.expressions, Quoting::double_quotes),
                Speller(grammar.expressions, Quoting::single_quotes),
                Speller(grammar.expressions, Quoting::multiline_double_quotes)} {
  add({.kind = NodeKind::choice});
  add({.kind = NodeKind::lexeme, .expr = kEmpty});
}

NodeId Rules::add(Node node) {
  expressions().budget().charge(sizeof(Node) + node.children.size() * sizeof(NodeId) +
                                node.members.size() * sizeof(Member));
  grammar_.nodes.push_back(std::move(node));
  return static_cast<NodeId>(grammar_.nodes.size() - 1);
}

ScopeId Rules::add_scope(const Scope& scope) {
  constexpr std::size_t kMaxScopes = std::numeric_limits<ScopeId>::max();
  if (grammar_.scopes.size() == kMaxScopes) {
    fail(ErrorKind::limit_exceeded, "the grammar holds more than {} Lark grammars", kMaxScopes);
  }
  grammar_.scopes.push_back(scope);
  return static_cast<ScopeId>(grammar_.scopes.size() - 1);
}

NodeId Rules::lexeme(Expr expr) {
  if (expr == kEmpty) return kNoText;
  return automaton_.alive(expr) ? add({.kind = NodeKind::lexeme, .expr = expr}) : kNever;
}

NodeId Rules::sequence(std::vector<NodeId> parts) {
  if (std::find(parts.begin(), parts.end(), kNever) != parts.end()) return kNever;
  std::erase(parts, kNoText);
  if (parts.size() <= 1) return parts.empty() ? kNoText : parts.front();
  return add({.kind = NodeKind::sequence, .children = std::move(parts)});
}

NodeId Rules::choice(std::vector<NodeId> options) {
  std::erase(options, kNever);
  if (options.size() <= 1) return options.empty() ? kNever : options.front();
  return add({.kind = NodeKind::choice, .children = std::move(options)});
}

NodeId Rules::repeat(NodeId body, std::uint32_t min, std::uint32_t max) {
  if (min > max) return kNever;
  if (body == kNever || max == 0) return min == 0 ? kNoText : kNever;
  if (min == 1 && max == 1) return body;
  return add({.kind = NodeKind::repeat, .min = min, .max = max, .children = {body}});
}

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
    if (node.lexing == Lexing::lazy) grammar.has_lazy_lexemes = true;
    drop_dead_options(node, alive);
  }
  sort_unique(grammar.named_tokens);
  return alive[grammar.root] != 0;
}

std::unique_ptr<Grammar> compile_rules(std::string_view notation, std::size_t source_bytes,
                                       const std::function<NodeId(Rules&)>& read,
                                       const std::function<void()>& explain) {
  if (source_bytes > kMaxSourceBytes) {
    fail(ErrorKind::limit_exceeded, "the {} has {} bytes; the limit is {}", notation, source_bytes,
         kMaxSourceBytes);
  }
  auto grammar = std::make_unique<Grammar>();
  Rules rules(*grammar);
  grammar->root = read(rules);
  if (prune(*grammar)) return grammar;
  if (explain) explain();
  fail(ErrorKind::invalid_argument, "no output can satisfy the {}", notation);
}

}  // namespace lockstep::grammar
