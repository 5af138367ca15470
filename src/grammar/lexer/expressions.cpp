#include "grammar/lexer/expressions.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace lockstep::grammar {
namespace {

std::uint32_t saturated(std::uint64_t length) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(length, UINT32_MAX));
}

/// No fewer digits can complete a multiple. This leads a search straight to one.
std::uint32_t digits_to_multiple(const Multiple& state) {
  std::uint64_t modulus = state.modulus;
  for (std::uint32_t place = 0; place < state.places; ++place) modulus /= std::gcd(modulus, 10);
  std::uint32_t digits = 1;
  for (std::uint64_t scale = 10; (modulus - state.remainder * scale % modulus) % modulus >= scale;
       scale *= 10) {
    ++digits;
  }
  return digits;
}

/// A graph as one list of numbers, so that equal graphs share an id. First come the height of its
/// labels and the count of its states. Then each state has its distance from acceptance, in edges,
/// and the offset at which its edges end. Last come the edges, each as a label and a target.
struct PackedGraph {
  std::span<const std::uint32_t> numbers;

  static constexpr std::size_t slot(std::size_t state) { return 2 + 2 * state; }

  std::uint32_t height() const { return numbers[0]; }
  std::size_t first_edge() const { return slot(numbers[1]); }

  /// kAbsent if the state accepts no string.
  std::uint32_t distance(std::uint32_t state) const { return numbers[slot(state)]; }

  std::span<const std::uint32_t> edges(std::uint32_t state) const {
    const std::size_t begin = state == 0 ? first_edge() : numbers[slot(state) - 1];
    return numbers.subspan(begin, numbers[slot(state) + 1] - begin);
  }
};

/// [states] The fewest edges that lead to an accepting state, or kAbsent.
std::vector<std::uint32_t> distances_to_acceptance(std::span<const GraphState> states) {
  std::vector<std::uint32_t> distances(states.size(), kAbsent);
  std::vector<std::vector<std::uint32_t>> sources(states.size());
  std::vector<std::uint32_t> queue;
  for (std::uint32_t state = 0; state < states.size(); ++state) {
    for (const GraphState::Edge& edge : states[state].edges) sources[edge.target].push_back(state);
    if (!states[state].accepts) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const std::uint32_t source : sources[queue[next]]) {
      if (distances[source] != kAbsent) continue;
      distances[source] = distances[queue[next]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

/// Replaces each operand of `node` by `map(operand)`, and makes the result in `pool`.
template <class Map>
Expr rebuild(Expressions& pool, const Expressions& source, const ExprNode& node, Map&& map) {
  switch (node.op) {
    case Op::graph:  // It has a function of its own.
    case Op::nothing: return kNothing;
    case Op::empty: return kEmpty;
    case Op::bytes: return pool.bytes(source.byte_set(node));
    case Op::concat: return pool.concat(map(node.a), map(node.b));
    case Op::complement: return pool.complement(map(node.a));
    case Op::repeat: return pool.repeat(map(node.a), node.b, node.c);
    case Op::multiple: return pool.multiple(node.multiple());
    case Op::either:
    case Op::both: break;
  }
  std::vector<Expr> members;
  for (const Expr member : source.members(node)) members.push_back(map(member));
  return node.op == Op::either ? pool.either(members) : pool.both(members);
}

}  // namespace

Expressions::Expressions() {
  intern({.op = Op::nothing});
  intern({.op = Op::empty, .nullable = true});
  complement(kNothing);
}

Expr Expressions::intern(const ExprNode& node) {
  const std::uint64_t hash =
      scramble(scramble(pair_key(node.a, node.b)) + pair_key(node.c, std::uint32_t(node.op)));
  const Expr found = table_.find(hash, [&](Expr id) {
    const ExprNode& other = nodes_[id];
    return other.op == node.op && other.a == node.a && other.b == node.b && other.c == node.c;
  });
  if (found != kAbsent) return found;
  if (node.height > kMaxExprHeight) {
    fail(ErrorKind::limit_exceeded, "a regular expression nests more than {} deep", kMaxExprHeight);
  }
  budget_.charge(sizeof(node) + IdTable::kBytesPerId);
  const auto id = static_cast<Expr>(nodes_.size());
  nodes_.push_back(node);
  table_.insert(hash, id);
  return id;
}

Expr Expressions::byte(std::uint8_t value) {
  if (single_bytes_[value] == kNothing) single_bytes_[value] = bytes(ByteSet::range(value, value));
  return single_bytes_[value];
}

Expr Expressions::bytes(const ByteSet& set) {
  if (set.empty()) return kNothing;
  return intern({.op = Op::bytes, .shortest = 1, .a = byte_sets_.intern({&set, 1})});
}

Expr Expressions::literal(std::string_view text, Expr then) {
  for (auto at = text.rbegin(); at != text.rend(); ++at) then = concat(byte(*at), then);
  return then;
}

Expr Expressions::concat(Expr head, Expr tail) {
  if (head == kNothing || tail == kNothing) return kNothing;
  if (head == kEmpty) return tail;
  if (tail == kEmpty) return head;
  const ExprNode& first = nodes_[head];
  const ExprNode& second = nodes_[tail];
  return intern({.op = Op::concat,
                 .nullable = first.nullable && second.nullable,
                 .plain = first.plain && second.plain,
                 .finite = first.finite && second.finite,
                 .height = std::max(first.height + 1, second.height),  // Tails are walked in loops.
                 .shortest = saturated(std::uint64_t{first.shortest} + second.shortest),
                 .a = head,
                 .b = tail});
}

Expr Expressions::sequence(std::initializer_list<Expr> parts) {
  Expr result = kEmpty;
  for (auto part = std::rbegin(parts); part != std::rend(parts); ++part) {
    result = concat(*part, result);
  }
  return result;
}

void Expressions::flatten(Op op, std::span<const Expr> members, Expr identity) {
  flattened_.clear();
  for (const Expr member : members) {
    if (nodes_[member].op == op) {
      const std::span<const Expr> inner = lists_[nodes_[member].a];
      flattened_.insert(flattened_.end(), inner.begin(), inner.end());
    } else if (member != identity) {
      flattened_.push_back(member);
    }
  }
  budget_.spend(flattened_.size());
}

void Expressions::merge_byte_sets() {
  const auto sets = std::partition(flattened_.begin(), flattened_.end(),
                                   [&](Expr member) { return nodes_[member].op != Op::bytes; });
  if (flattened_.end() - sets < 2) return;
  ByteSet merged;
  std::for_each(sets, flattened_.end(), [&](Expr set) { merged = merged | byte_set(nodes_[set]); });
  flattened_.erase(sets, flattened_.end());
  flattened_.push_back(bytes(merged));
}

Expr Expressions::intern_flattened(Op op) {
  if (flattened_.size() == 1) return flattened_.front();
  const bool any = op == Op::either;
  ExprNode node{
      .op = op, .nullable = !any, .plain = any, .finite = any, .shortest = any ? UINT32_MAX : 0};
  for (const Expr id : flattened_) {
    const ExprNode& member = nodes_[id];
    node.nullable = any ? node.nullable || member.nullable : node.nullable && member.nullable;
    node.finite = any ? node.finite && member.finite : node.finite || member.finite;
    node.shortest =
        any ? std::min(node.shortest, member.shortest) : std::max(node.shortest, member.shortest);
    node.plain = node.plain && member.plain;
    node.height = std::max(node.height, member.height + 1);
  }
  node.a = lists_.intern(flattened_);
  return intern(node);
}

Expr Expressions::either(std::span<const Expr> members) {
  flatten(Op::either, members, kNothing);
  if (flattened_.empty()) return kNothing;
  merge_byte_sets();
  sort_unique(flattened_);
  if (std::binary_search(flattened_.begin(), flattened_.end(), kAnything)) return kAnything;
  return intern_flattened(Op::either);
}

Expr Expressions::both(std::span<const Expr> members) {
  flatten(Op::both, members, kAnything);
  if (flattened_.empty()) return kAnything;
  sort_unique(flattened_);
  if (flattened_.front() == kNothing) return kNothing;
  if (flattened_.front() == kEmpty) {
    const auto has_empty = [&](Expr member) { return nullable(member); };
    return std::all_of(flattened_.begin(), flattened_.end(), has_empty) ? kEmpty : kNothing;
  }
  for (const Expr member : flattened_) {
    if (nodes_[member].op == Op::complement &&
        std::binary_search(flattened_.begin(), flattened_.end(), nodes_[member].a)) {
      return kNothing;
    }
  }
  return intern_flattened(Op::both);
}

Expr Expressions::complement(Expr expr) {
  const ExprNode node = nodes_[expr];
  if (node.op == Op::complement) return node.a;
  return intern({.op = Op::complement,
                 .nullable = !node.nullable,
                 .plain = false,
                 .finite = false,
                 .height = node.height + 1,
                 .shortest = node.nullable ? 1U : 0U,
                 .a = expr});
}

Expr Expressions::repeat(Expr expr, std::uint32_t min, std::uint32_t max) {
  if (min > max) return kNothing;
  if (max == 0 || expr == kEmpty) return kEmpty;
  if (expr == kNothing) return min == 0 ? kEmpty : kNothing;
  const ExprNode node = nodes_[expr];
  if (node.nullable) min = 0;
  if (max == 1 && (min == 1 || node.nullable)) return expr;
  if (node.op == Op::repeat && node.b <= 1 && node.c == kUnbounded && min <= 1) {
    return repeat(node.a, min * node.b, kUnbounded);
  }
  return intern({.op = Op::repeat,
                 .nullable = min == 0,
                 .plain = node.plain,
                 .finite = node.finite && max != kUnbounded,
                 .height = node.height + 1,
                 .shortest = saturated(std::uint64_t{node.shortest} * min),
                 .a = expr,
                 .b = min,
                 .c = max});
}

Expr Expressions::multiple(const Multiple& state) {
  std::uint64_t scaled = state.remainder;
  for (std::uint32_t place = 0; place < state.places; ++place) scaled = scaled * 10 % state.modulus;
  return intern({.op = Op::multiple,
                 .nullable = scaled == 0,
                 .plain = false,
                 .finite = false,
                 .shortest = scaled == 0 ? 0U : digits_to_multiple(state),
                 .a = state.modulus,
                 .b = state.remainder,
                 .c = 2 * state.places + (state.after_point ? 1 : 0)});
}

std::uint32_t Expressions::add_graph(std::span<const GraphState> states) {
  const std::vector<std::uint32_t> distances = distances_to_acceptance(states);
  std::vector<std::uint32_t> numbers(PackedGraph::slot(states.size()));
  numbers[1] = static_cast<std::uint32_t>(states.size());
  for (std::size_t state = 0; state < states.size(); ++state) {
    for (const auto& [label, target] : states[state].edges) {
      numbers[0] = std::max(numbers[0], nodes_[label].height);
      numbers.insert(numbers.end(), {label, target});
    }
    numbers[PackedGraph::slot(state)] = distances[state];
    numbers[PackedGraph::slot(state) + 1] = static_cast<std::uint32_t>(numbers.size());
  }
  return graphs_.intern(numbers);
}

Expr Expressions::graph(std::uint32_t id, std::uint32_t state) {
  const PackedGraph packed{graphs_[id]};
  if (packed.distance(state) == kAbsent) return kNothing;
  return intern({.op = Op::graph,
                 .nullable = packed.distance(state) == 0,
                 .finite = false,
                 .height = packed.height() + 3,  // Above the union that unfold() makes.
                 .shortest = packed.distance(state),
                 .a = id,
                 .b = state});
}

Expr Expressions::unfold(const ExprNode& node) {
  const std::span<const std::uint32_t> edges = PackedGraph{graphs_[node.a]}.edges(node.b);
  std::vector<Expr> options{node.nullable ? kEmpty : kNothing};
  for (std::size_t at = 0; at < edges.size(); at += 2) {
    options.push_back(concat(edges[at], graph(node.a, edges[at + 1])));
  }
  return either(options);
}

Expr Expressions::import_graph(const Expressions& other, const ExprNode& node, IdMap& copies) {
  const std::uint64_t key = pair_key(1, node.a);  // Unlike the key of any expression.
  std::uint32_t id = copies.find(key);
  if (id == kAbsent) {
    const PackedGraph packed{other.graphs_[node.a]};
    std::vector<std::uint32_t> numbers(packed.numbers.begin(), packed.numbers.end());
    for (std::size_t at = packed.first_edge(); at < numbers.size(); at += 2) {
      numbers[at] = import(other, numbers[at], copies);
    }
    id = copies.insert(key, graphs_.intern(numbers));
  }
  return graph(id, node.b);
}

Expr Expressions::import(const Expressions& other, Expr expr, IdMap& copies) {
  Expr copy = copies.find(expr);
  if (copy != kAbsent) return copy;
  std::vector<Expr> spine;  // A literal is as long as its text, so its tails are not recursed on.
  for (; copy == kAbsent && other[expr].op == Op::concat; copy = copies.find(expr)) {
    spine.push_back(expr);
    expr = other[expr].b;
  }
  budget_.charge((spine.size() + 1) * IdTable::kBytesPerId);
  const auto map = [&](Expr part) { return import(other, part, copies); };
  if (copy == kAbsent) {
    const ExprNode node = other[expr];
    copy = copies.insert(expr, node.op == Op::graph ? import_graph(other, node, copies)
                                                    : rebuild(*this, other, node, map));
  }
  for (auto at = spine.rbegin(); at != spine.rend(); ++at) {
    copy = copies.insert(*at, concat(map(other[*at].a), copy));
  }
  return copy;
}

}  // namespace lockstep::grammar
