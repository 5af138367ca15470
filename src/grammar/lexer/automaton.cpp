#include "grammar/lexer/automaton.h"

#include <algorithm>
#include <queue>
#include <utility>

namespace lockstep::grammar {
namespace {

constexpr std::uint32_t kOneClass = 0;  // The partition that tells no bytes apart.

/// Numbers the distinct values of `key`, which are below `key_count`.
template <class Key>
std::vector<std::uint8_t> make_partition(std::size_t key_count, Key&& key) {
  std::vector<int> class_of_key(key_count, -1);
  std::vector<std::uint8_t> partition(256);
  for (unsigned byte = 0; byte < 256; ++byte) {
    int& number = class_of_key[key(byte)];
    if (number < 0) {
      number = static_cast<int>(partition.size()) - 256;
      partition.push_back(byte);
    }
    partition[byte] = number;
  }
  return partition;
}

}  // namespace

Automaton::Automaton(Expressions& expressions)
    : expressions_(expressions), arena_(expressions.budget()), partitions_(expressions.budget()) {
  partition_by({});
}

Automaton::State& Automaton::state_of(Expr expr) {
  if (expr >= states_.size()) {
    expressions_.budget().charge((expressions_.size() - states_.size()) * sizeof(State));
    states_.resize(expressions_.size());
  }
  return states_[expr];
}

Automaton::Row Automaton::derivative_row(Expr expr) {
  if (state_of(expr).derivatives == nullptr) {
    const auto partition = partitions_[alphabet(expr).partition];
    states_[expr].derivatives = arena_.filled(partition.size() - 256, kAbsent).data();
    states_[expr].steps.classes = partition.data();
  }
  return {states_[expr].steps.classes, states_[expr].derivatives};
}

Automaton::Row Automaton::make_row(Expr state) {
  Row row = derivative_row(state);
  if (!expressions_[state].plain) {
    const std::size_t classes = partitions_[alphabet(state).partition].size() - 256;
    row.successors = arena_.filled(classes, kAbsent).data();
  }
  return states_[state].steps = row;
}

std::uint32_t Automaton::partition_by(const ByteSet& set) {
  return partitions_.intern(make_partition(2, [&](unsigned byte) { return set.has(byte); }));
}

std::uint32_t Automaton::refine(std::uint32_t left, std::uint32_t right) {
  if (left > right) std::swap(left, right);
  if (left == kOneClass || left == right) return right;
  const std::uint64_t key = pair_key(left, right);
  if (const std::uint32_t known = refinements_.find(key); known != kAbsent) return known;
  expressions_.budget().spend(32);
  expressions_.budget().charge(IdTable::kBytesPerId);
  const auto rows = partitions_[left];
  const auto columns = partitions_[right];
  const std::size_t width = columns.size() - 256;
  const auto cell = [&](unsigned byte) { return rows[byte] * width + columns[byte]; };
  return refinements_.insert(key,
                             partitions_.intern(make_partition((rows.size() - 256) * width, cell)));
}

Automaton::Alphabet Automaton::alphabet(Expr expr) {
  while (expressions_[expr].op == Op::concat && !expressions_.nullable(expressions_[expr].a)) {
    expr = expressions_[expr].a;
  }
  if (state_of(expr).alphabet == kAbsent) {
    expressions_.budget().charge(sizeof(Alphabet));
    alphabets_.push_back(make_alphabet(expr));
    states_[expr].alphabet = static_cast<std::uint32_t>(alphabets_.size() - 1);
  }
  return alphabets_[states_[expr].alphabet];
}

Automaton::Alphabet Automaton::make_alphabet(Expr expr) {
  ExprNode node = expressions_[expr];
  Alphabet result{.first = node.op == Op::both ? ~ByteSet{} : ByteSet{}, .partition = kOneClass};
  const auto include = [&, intersect = node.op == Op::both](Expr operand) {
    expressions_.budget().spend(1);
    const Alphabet part = alphabet(operand);
    result.first = intersect ? result.first & part.first : result.first | part.first;
    result.partition = refine(result.partition, part.partition);
  };
  switch (node.op) {
    case Op::nothing:
    case Op::empty: break;
    case Op::bytes: return {expressions_.byte_set(node), partition_by(expressions_.byte_set(node))};
    case Op::complement: return {~ByteSet{}, alphabet(node.a).partition};
    case Op::repeat: return alphabet(node.a);
    case Op::graph: return alphabet(expressions_.unfold(node));
    case Op::concat:
      for (; node.op == Op::concat && expressions_.nullable(node.a); node = expressions_[expr]) {
        include(node.a);
        expr = node.b;
      }
      include(expr);
      break;
    case Op::either:
    case Op::both:
      for (const Expr member : expressions_.members(node)) include(member);
      break;
    case Op::multiple:
      for (const char byte : std::string_view("-.0123456789")) include(expressions_.byte(byte));
      break;
  }
  return result;
}

Expr Automaton::live_derivative(Expr state, std::uint8_t byte) {
  operands_.clear();  // An error may have left some.
  const Expr derivative = derive(state, byte);
  return alive(derivative) ? derivative : kNothing;
}

Expr Automaton::derive(Expr expr, std::uint8_t byte) {
  expressions_.budget().spend(1);
  const ExprNode node = expressions_[expr];
  if (node.op == Op::bytes) return expressions_.byte_set(node).has(byte) ? kEmpty : kNothing;
  if (node.op == Op::concat && expressions_[node.a].op == Op::bytes) {
    return expressions_.byte_set(expressions_[node.a]).has(byte) ? node.b : kNothing;
  }
  const Row row = derivative_row(expr);
  Expr& derivative = row.successors[row.classes[byte]];
  if (derivative == kAbsent) derivative = make_derivative(expr, byte);
  return derivative;
}

Expr Automaton::make_derivative(Expr expr, std::uint8_t byte) {
  ExprNode node = expressions_[expr];
  const Op op = node.op;
  const std::size_t base = operands_.size();
  switch (op) {
    case Op::nothing:
    case Op::empty:
    case Op::bytes: return kNothing;
    case Op::complement: return expressions_.complement(derive(node.a, byte));
    case Op::graph: return derive(expressions_.unfold(node), byte);
    case Op::multiple: return derive_multiple(node.multiple(), byte);
    case Op::repeat: {
      const Expr head = derive(node.a, byte);
      if (head == kNothing) return kNothing;
      const std::uint32_t max = node.c == kUnbounded ? kUnbounded : node.c - 1;
      return expressions_.concat(head, expressions_.repeat(node.a, std::max(node.b, 1U) - 1, max));
    }
    case Op::concat:
      if (!expressions_.nullable(node.a)) return expressions_.concat(derive(node.a, byte), node.b);
      for (; node.op == Op::concat && expressions_.nullable(node.a); node = expressions_[expr]) {
        operands_.push_back(expressions_.concat(derive(node.a, byte), node.b));
        expr = node.b;
      }
      operands_.push_back(derive(expr, byte));
      break;
    case Op::either:
    case Op::both:
      for (const Expr member : expressions_.members(node)) {
        operands_.push_back(derive(member, byte));
        if (op == Op::both && operands_.back() == kNothing) break;
      }
      break;
  }
  const auto operands = std::span(operands_).subspan(base);
  const Expr result = op == Op::both ? expressions_.both(operands) : expressions_.either(operands);
  operands_.resize(base);
  return result;
}

Expr Automaton::derive_multiple(Multiple state, std::uint8_t byte) {
  if (byte == '.') {
    state.after_point = true;
  } else if (!kDigitBytes.has(byte)) {
    if (byte != '-') return kNothing;
  } else if (state.after_point && state.places == 0) {
    if (byte != '0') return kNothing;
  } else {
    state.remainder = (state.remainder * std::uint64_t{10} + (byte - '0')) % state.modulus;
    if (state.after_point) --state.places;
  }
  return expressions_.multiple(state);
}

bool Automaton::alive(Expr expr) {
  const ExprNode node = expressions_[expr];
  if (node.plain || node.nullable) return expr != kNothing;
  if (state_of(expr).life != Life::unknown) return states_[expr].life == Life::alive;
  bool found = true;
  if (node.op == Op::concat) {
    Expr rest = expr;
    for (; found && expressions_[rest].op == Op::concat && !expressions_[rest].plain;
         rest = expressions_[rest].b) {
      expressions_.budget().spend(1);
      found = alive(expressions_[rest].a);
    }
    found = found && alive(rest);
  } else if (node.op == Op::either) {
    const auto members = expressions_.members(node);
    found = std::any_of(members.begin(), members.end(), [&](Expr member) { return alive(member); });
  } else {
    found = node.op == Op::repeat ? alive(node.a) : search(expr);
  }
  states_[expr].life = found ? Life::alive : Life::dead;
  return found;
}

// Best first: a state with a shorter possible ending is tried sooner.
bool Automaton::search(Expr start) {
  struct Visit {
    Expr state;
    std::uint32_t parent;
  };
  std::vector<Visit> visits{{start, kAbsent}};
  IdMap visited;
  visited.insert(start, 0);
  std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> queue;
  for (queue.push(0); !queue.empty();) {
    auto at = static_cast<std::uint32_t>(queue.top());
    queue.pop();
    const Expr state = visits[at].state;
    const Alphabet shape = alphabet(state);
    for (const std::uint8_t byte : partitions_[shape.partition].subspan(256)) {
      if (!shape.first.has(byte)) continue;
      const Expr next = derive(state, byte);
      const ExprNode node = expressions_[next];
      if (next == kNothing || state_of(next).life == Life::dead) continue;
      if (node.plain || node.nullable || states_[next].life == Life::alive) {
        for (; at != kAbsent; at = visits[at].parent) states_[visits[at].state].life = Life::alive;
        return true;
      }
      if (visited.find(next) != kAbsent) continue;
      queue.push(pair_key(node.shortest, visited.insert(next, visits.size())));
      visits.push_back({next, at});
    }
    if (visits.size() > kMaxSearchStates) {
      fail(ErrorKind::limit_exceeded,
           "conditions on one string or number combine into more than {} states", kMaxSearchStates);
    }
  }
  for (const Visit& visit : visits) states_[visit.state].life = Life::dead;
  return false;
}

std::optional<std::vector<std::string>> Automaton::strings(Expr expr, std::size_t max_count) {
  if (!expressions_[expr].finite) return std::nullopt;
  std::vector<std::string> found;
  for (std::vector<std::pair<std::string, Expr>> open{{"", expr}}; !open.empty();) {
    const auto [text, state] = std::move(open.back());
    open.pop_back();
    expressions_.budget().spend(1 + text.size() / 16);
    if (expressions_.nullable(state)) found.push_back(text);
    first_bytes(state).for_each([&, &prefix = text, from = state](std::uint8_t byte) {
      const Expr next = step(from, byte);
      if (next != kNothing) open.emplace_back(prefix + static_cast<char>(byte), next);
    });
    if (found.size() + open.size() > max_count) return std::nullopt;
  }
  return found;
}

bool Automaton::matches(Expr expr, std::string_view text) {
  for (const char byte : text) {
    if (expr == kNothing) break;
    expr = derive(expr, byte);
  }
  return expressions_.nullable(expr);
}

}  // namespace lockstep::grammar
