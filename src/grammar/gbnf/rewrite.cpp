#include "grammar/gbnf/rewrite.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace lockstep::grammar {
namespace {

/// Finds the options of a node that have a given rule at one end.
class EndSplitter {
 public:
  enum class End : std::uint8_t { first, last };

  struct Split {
    NodeId beside;  ///< What stands beside the rule in those options; kNever if there are none.
    NodeId others;  ///< The other options.
  };

  /// It looks into no more than `max_nodes`. What it leaves out counts among the other options.
  EndSplitter(Rules& rules, NodeId rule, End end, std::size_t max_nodes)
      : rules_(rules), rule_(rule), end_(end), nodes_left_(max_nodes) {}

  Split split(NodeId id) {
    if (id == rule_) return {kNoText, kNever};
    const NodeKind kind = rules_[id].kind;
    const std::size_t cost = kind == NodeKind::choice ? rules_[id].children.size() : 1;
    if ((kind != NodeKind::choice && kind != NodeKind::sequence) || cost > nodes_left_ ||
        path_.size() == kMaxDepth || std::ranges::find(path_, id) != path_.end()) {
      return {kNever, id};
    }
    nodes_left_ -= cost;
    path_.push_back(id);
    const Split result = kind == NodeKind::choice ? split_choice(id) : split_sequence(id);
    path_.pop_back();
    return result;
  }

 private:
  static constexpr std::size_t kMaxDepth = 12;

  Split split_choice(NodeId id) {
    std::vector<NodeId> options = rules_[id].children;
    std::vector<NodeId> beside;
    for (NodeId& option : options) {
      const Split part = split(option);
      if (part.beside != kNever) beside.push_back(part.beside);
      option = part.others;
    }
    if (beside.empty()) return {kNever, id};
    return {rules_.choice(std::move(beside)), rules_.choice(std::move(options))};
  }

  Split split_sequence(NodeId id) {
    const std::size_t place = end_ == End::first ? 0 : rules_[id].children.size() - 1;
    const Split part = split(rules_[id].children[place]);
    if (part.beside == kNever) return {kNever, id};
    const auto with = [&](NodeId replacement) {
      std::vector<NodeId> parts = rules_[id].children;
      parts[place] = replacement;
      return rules_.sequence(std::move(parts));
    };
    return {with(part.beside), with(part.others)};
  }

  Rules& rules_;
  NodeId rule_;
  End end_;
  std::size_t nodes_left_;
  std::vector<NodeId> path_;
};

/// For options that are themselves repeated without end, where `x+`, `x*` and `x?` all come to `x`.
NodeId without_repeats(Rules& rules, NodeId id, NodeId rule, int depth = 0) {
  constexpr int kMaxDepth = 4;
  if (id == rule || depth == kMaxDepth) return id;
  Node node = rules[id];
  rules.expressions().budget().spend(node.children.size());
  if (node.kind == NodeKind::repeat && node.min <= 1) {
    return without_repeats(rules, node.children.front(), rule, depth + 1);
  }
  if (node.kind != NodeKind::choice) return id;
  for (NodeId& option : node.children) option = without_repeats(rules, option, rule, depth + 1);
  return node.children == rules[id].children ? id : rules.choice(std::move(node.children));
}

/// Rewrites `e ::= head (infix e | postfix)*` as `e ::= head (infix head | postfix)*`. Whatever the
/// inner `e` would match after its head, the outer repeat matches too.
void flatten_final_repeat(Rules& rules, NodeId rule, std::size_t max_nodes) {
  const NodeId body = rules[rule].children.front();
  std::vector<NodeId> parts =
      rules[body].kind == NodeKind::sequence ? rules[body].children : std::vector{body};
  const Node last = rules[parts.back()];
  if (last.kind != NodeKind::repeat || last.min > 0 || last.max != kUnbounded) return;
  const auto [infix, postfix] =
      EndSplitter(rules, rule, EndSplitter::End::last, max_nodes).split(last.children.front());
  if (infix == kNever) return;
  parts.pop_back();
  const NodeId head = rules.sequence(std::move(parts));
  const NodeId more = rules.choice({rules.sequence({infix, head}), postfix});
  rules.define(rule, rules.sequence({head, rules.repeat(more, 0, kUnbounded)}));
}

}  // namespace

void flatten_operators(Rules& rules, NodeId rule) {
  using End = EndSplitter::End;
  // In proportion to the rule, so that all rules together take linear time.
  const std::size_t max_nodes = 256 + 8 * rules[rules[rule].children.front()].children.size();
  flatten_final_repeat(rules, rule, max_nodes);
  const NodeId body = rules[rule].children.front();
  const auto split = [&](NodeId node, End end) {
    return EndSplitter(rules, rule, end, max_nodes).split(node);
  };
  const auto [tails, heads] = split(body, End::first);
  if (tails == kNever) return;
  const auto [infix, postfix] = split(without_repeats(rules, tails, rule), End::last);
  const auto [prefix, operand] = split(heads, End::last);
  if (infix == kNever && prefix == kNever) return;
  const NodeId term = rules.sequence({rules.repeat(prefix, 0, kUnbounded), operand});
  const NodeId more = rules.choice({rules.sequence({infix, term}), postfix});
  rules.define(rule, rules.sequence({term, rules.repeat(more, 0, kUnbounded)}));
}

namespace {

/// Each new lexer state costs time in proportion to its height.
constexpr std::uint32_t kMaxFoldedHeight = 32;

class Folder {
 public:
  Folder(Rules& rules, std::span<const NodeId> sealed)
      : rules_(rules), pool_(rules.expressions()), sealed_(sealed.begin(), sealed.end()) {}

  // Folds children before their parents. A node on a cycle never becomes a lexeme.
  void fold_all(NodeId root) {
    std::unordered_set<NodeId> seen = sealed_;
    std::vector<std::pair<NodeId, std::size_t>> path;
    if (seen.insert(root).second) path.emplace_back(root, 0);
    while (!path.empty()) {
      const auto [node, next] = path.back();
      if (next == rules_[node].children.size()) {
        fold(node);
        path.pop_back();
        continue;
      }
      ++path.back().second;
      const NodeId child = rules_[node].children[next];
      if (seen.insert(child).second) path.emplace_back(child, 0);
    }
  }

 private:
  bool foldable(NodeId id) {
    const Node& node = rules_[id];
    return node.kind == NodeKind::lexeme && pool_[node.expr].height < kMaxFoldedHeight &&
           !sealed_.contains(id);
  }

  void fold(NodeId id) {
    std::vector<NodeId> children = rules_[id].children;
    const NodeKind kind = rules_[id].kind;
    if (kind == NodeKind::sequence) children = join_neighbours(children);
    if (kind == NodeKind::choice) children = join_options(children);
    Node& node = rules_[id];
    node.children = children;
    if (children.size() != 1 || !foldable(children[0])) return;
    Expr expr = rules_[children[0]].expr;
    if (kind == NodeKind::repeat) expr = pool_.repeat(expr, node.min, node.max);
    node = {.kind = NodeKind::lexeme, .expr = expr};
  }

  std::vector<NodeId> join_neighbours(const std::vector<NodeId>& parts) {
    std::vector<NodeId> joined;
    for (auto part = parts.rbegin(); part != parts.rend();) {
      Expr run = kEmpty;
      const auto start = part;
      for (; part != parts.rend() && foldable(*part); ++part) {
        run = pool_.concat(rules_[*part].expr, run);
      }
      joined.push_back(part == start ? *part++ : rules_.lexeme(run));
    }
    std::ranges::reverse(joined);
    return joined;
  }

  std::vector<NodeId> join_options(const std::vector<NodeId>& options) {
    std::vector<NodeId> others;
    std::vector<Expr> regular;
    for (const NodeId option : options) {
      foldable(option) ? regular.push_back(rules_[option].expr) : others.push_back(option);
    }
    if (!regular.empty()) others.push_back(rules_.lexeme(pool_.either(regular)));
    return others;
  }

  Rules& rules_;
  Expressions& pool_;
  std::unordered_set<NodeId> sealed_;
};

}  // namespace

void fold_lexemes(Rules& rules, NodeId root, std::span<const NodeId> sealed) {
  Folder(rules, sealed).fold_all(root);
}

}  // namespace lockstep::grammar
