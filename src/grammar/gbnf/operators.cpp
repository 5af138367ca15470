// A rule such as `e ::= e "+" e | n` can bracket a sum in every possible way, and an Earley parser
// follows them all: the n-th operand takes n squared steps. A mask depends only on which texts
// match, so the rule
//
//   e ::= e infix e | e postfix | prefix e | operand
//
// can be replaced by one that reads each text in one way:
//
//   e ::= term (infix term | postfix)*        term ::= prefix* operand
//
// The two match the same texts even if the four parts use `e` themselves.

#include "grammar/gbnf/operators.h"

#include <algorithm>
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

}  // namespace

void flatten_operators(Rules& rules, NodeId rule) {
  using End = EndSplitter::End;
  const NodeId body = rules[rule].children.front();
  // In proportion to the rule, so that all rules together take linear time.
  const std::size_t max_nodes = 256 + 8 * rules[body].children.size();
  const auto split = [&](NodeId node, End end) {
    return EndSplitter(rules, rule, end, max_nodes).split(node);
  };
  const auto [tails, heads] = split(body, End::first);
  if (tails == kNever) return;
  const auto [infix, postfix] = split(tails, End::last);
  const auto [prefix, operand] = split(heads, End::last);
  if (infix == kNever && prefix == kNever) return;
  const NodeId term = rules.sequence({rules.repeat(prefix, 0, kUnbounded), operand});
  const NodeId more = rules.choice({rules.sequence({infix, term}), postfix});
  rules.define(rule, rules.sequence({term, rules.repeat(more, 0, kUnbounded)}));
}

}  // namespace lockstep::grammar
