#include "grammar/gbnf/fold.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace lockstep::grammar {
namespace {

/// Each new lexer state costs time in proportion to its height.
constexpr std::uint32_t kMaxFoldedHeight = 32;

class Folder {
 public:
  Folder(Rules& rules, std::span<const NodeId> sealed)
      : rules_(rules), pool_(rules.expressions()), sealed_(sealed.begin(), sealed.end()) {}

  // Children first. A node on a cycle is still no lexeme when its descendants are folded.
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
