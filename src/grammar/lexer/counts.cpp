#include "grammar/lexer/counts.h"

#include <algorithm>
#include <vector>

namespace lockstep::grammar {
namespace {

constexpr int kMaxCountDepth = 8;

/// Past so many, counting the states would cost more than the masks that it saves.
constexpr std::uint32_t kMaxCountedStates = 512;

}  // namespace

Expr DistantCounts::remove(Expr state) {
  if (expressions_[state].plain) return remove_from_head(state);
  // In an intersection, a token must also leave room to finish. An automaton of n states finishes
  // within n bytes if it can at all, so a count that far past the horizon decides nothing.
  Pass pass;
  const Expr relaxed = remove_all(state, 0, pass);
  return relaxed != state && has_few_states(relaxed, pass.least_count - horizon_) ? relaxed : state;
}

// Each turn of a repeat takes a byte or more.
Expr DistantCounts::remove_from_head(Expr state) {
  const ExprNode node = expressions_[state];
  const ExprNode head = node.op == Op::concat ? expressions_[node.a] : node;
  if (head.op != Op::repeat || head.c <= horizon_) return state;
  const Expr near = expressions_.repeat(head.a, std::min(head.b, horizon_), kUnbounded);
  return node.op == Op::concat ? expressions_.concat(near, node.b) : near;
}

// It enters no complement, so the language only grows.
Expr DistantCounts::remove_all(Expr expr, int depth, Pass& pass) {
  if (depth > kMaxCountDepth || --pass.nodes_left < 0) return expr;
  const ExprNode node = expressions_[expr];
  if (node.op == Op::repeat && node.c > horizon_ && node.c != kUnbounded) {
    pass.least_count = std::min(pass.least_count, node.c);
    return expressions_.repeat(node.a, node.b, kUnbounded);
  }
  if (node.op == Op::concat) {
    const Expr head = remove_all(node.a, depth + 1, pass);
    return expressions_.concat(head, remove_all(node.b, depth + 1, pass));
  }
  if (node.op != Op::either && node.op != Op::both) return expr;
  // The members of a plain union are many, and a limit on the whole string is not among them.
  if (node.plain && expressions_.members(node).size() > 2) return expr;
  std::vector<Expr> members;
  for (const Expr member : expressions_.members(node)) {
    members.push_back(remove_all(member, depth + 1, pass));
  }
  return node.op == Op::either ? expressions_.either(members) : expressions_.both(members);
}

bool DistantCounts::has_few_states(Expr start, std::uint32_t most) {
  std::uint32_t count = state_counts_.find(start);
  if (count == kAbsent) {
    // A limit this near is soon reached, so counting would not pay.
    if (most < kMaxCountedStates / 2) return false;
    std::vector<Expr> states{start};
    IdMap seen;
    seen.insert(start, 0);
    for (std::size_t at = 0; at < states.size() && states.size() <= kMaxCountedStates; ++at) {
      const Expr from = states[at];
      Expr previous = kNothing;
      automaton_.first_bytes(from).for_each([&](std::uint8_t byte) {
        const Expr next = automaton_.step(from, byte);
        if (next != kNothing && next != previous && seen.find(next) == kAbsent) {
          seen.insert(next, 0);
          states.push_back(next);
        }
        previous = next;
      });
    }
    expressions_.budget().charge(IdTable::kBytesPerId);
    count = state_counts_.insert(start, static_cast<std::uint32_t>(states.size()));
  }
  return count <= std::min(most, kMaxCountedStates);
}

}  // namespace lockstep::grammar
