#include "grammar/rules.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {

Rules::Rules(Grammar& grammar)
    : grammar_(grammar),
      automaton_(grammar.expressions),
      spellers_{Speller(grammar.expressions, Quoting::raw),
                Speller(grammar.expressions, Quoting::double_quotes),
                Speller(grammar.expressions, Quoting::single_quotes)} {
  add({.kind = NodeKind::choice});
  add({.kind = NodeKind::lexeme, .expr = kEmpty});
}

NodeId Rules::add(Node node) {
  expressions().budget().charge(sizeof(Node) + node.children.size() * sizeof(NodeId) +
                                node.members.size() * sizeof(Member));
  grammar_.nodes.push_back(std::move(node));
  return static_cast<NodeId>(grammar_.nodes.size() - 1);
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

}  // namespace lockstep::grammar
