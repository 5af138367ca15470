#include "grammar/gbnf/writer.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>

#include "grammar/compose.h"
#include "grammar/lexer/token_index.h"
#include "grammar/rules.h"

namespace lockstep::grammar {
namespace {

constexpr std::size_t kMaxWrittenRules = 200'000;

std::string class_term(const CharSet& set) {
  const std::vector<CharRange>& ranges = set.ranges();
  if (ranges.size() == 1 && ranges[0].first == ranges[0].last) {
    return literal_term(to_utf8(ranges[0].first));
  }
  const auto escaped = [](char32_t code) {
    const auto number = static_cast<std::uint32_t>(code);
    const bool plain = code >= 0x20 && code < 0x7f && !ByteSet::of("[]\\^-").has(code);
    if (plain) return to_utf8(code);
    return code < 0x100 ? fmt::format("\\x{:02x}", number) : fmt::format("\\U{:08x}", number);
  };
  std::string term = "[";
  for (const auto& [first, last] : ranges) {
    term += first == last ? escaped(first) : escaped(first) + "-" + escaped(last);
  }
  return term + "]";
}

std::string repeat_term(const std::string& body, std::uint32_t min, std::uint32_t max) {
  if (max == 0) return "\"\"";
  if (max == 1 && min == 0) return body + "?";
  if (max != kUnbounded) return fmt::format("{}{{{},{}}}", body, min, max);
  return min <= 1 ? body + (min == 0 ? "*" : "+") : fmt::format("{}{{{},}}", body, min);
}

void append_term(std::string& text, std::string_view separator, const std::string& term) {
  if (!text.empty()) text += separator;
  text += term;
}

class GbnfWriter {
 public:
  explicit GbnfWriter(Grammar& grammar)
      : grammar_(grammar), pool_(grammar.expressions), automaton_(pool_) {}

  std::string write() {
    pool_.budget().renew();
    std::string text = "root ::= " + node_name(grammar_.root, {}) + "\n";
    for (; !pending_.empty(); pending_.pop_front()) {
      const std::string line = pending_.front().first + " ::= " + pending_.front().second() + "\n";
      pool_.budget().charge(line.size());
      text += line;
    }
    return text;
  }

 private:
  /// A run of code points, or of their low bits, and the state after any of them.
  using Edges = std::vector<std::pair<CharRange, Expr>>;

  template <class Key>
  std::string name_once(std::map<Key, std::string>& names, const Key& key, std::string_view prefix,
                        std::function<std::string()> body) {
    const auto [known, added] = names.emplace(key, "");
    if (!added) return known->second;
    if (names.size() > kMaxWrittenRules) {
      fail(ErrorKind::limit_exceeded, "the schema needs more than {} rules of plain GBNF",
           kMaxWrittenRules);
    }
    known->second = fmt::format("{}-{}", prefix, names.size());
    pending_.emplace_back(known->second, std::move(body));
    return known->second;
  }

  std::string node_name(NodeId id, const Progress& at) {
    while (grammar_.nodes[id].kind == NodeKind::choice && grammar_.nodes[id].children.size() == 1) {
      id = grammar_.nodes[id].children[0];
    }
    const Node& node = grammar_.nodes[id];
    if (node.kind == NodeKind::lexeme) return expr_name(node.expr);
    return name_once(node_names_, {id, at}, "value", [this, id, at] { return node_body(id, at); });
  }

  std::string node_body(NodeId id, const Progress& at) {
    const Node& node = grammar_.nodes[id];
    if (node.kind == NodeKind::repeat) {
      return repeat_term(node.max == 0 ? "" : node_name(node.children[0], {}), node.min, node.max);
    }
    std::string body;
    if (node.kind != NodeKind::members) {
      for (const NodeId child : node.children) {
        append_term(body, node.kind == NodeKind::choice ? " | " : " ", node_name(child, {}));
      }
      return body;
    }
    std::vector<Move> moves;
    list_moves(node, at, moves);
    for (const Move& move : moves) {
      std::string option = move.child == kNoText && !move.last ? "" : node_name(move.child, {});
      if (!move.last) append_term(option, " ", node_name(id, move.next));
      append_term(body, " | ", option);
    }
    return body;
  }

  /// Removes the whole characters that every string of `expr` plainly starts with.
  std::string take_literal(Expr& expr) {
    std::string text;
    std::size_t whole = 0;
    int missing = 0;  // Bytes of the last character.
    for (Expr rest = expr; rest != kEmpty;) {
      const ExprNode node = pool_[rest];
      const ExprNode head = node.op == Op::concat ? pool_[node.a] : node;
      const auto byte = head.op == Op::bytes ? pool_.byte_set(head).only() : std::nullopt;
      if (!byte) break;
      text += static_cast<char>(*byte);
      rest = node.op == Op::concat ? node.b : kEmpty;
      missing = missing > 0 ? missing - 1 : utf8_tail(*byte).size;
      if (missing > 0) continue;
      whole = text.size();
      expr = rest;
    }
    return text.substr(0, whole);
  }

  std::string expr_name(Expr expr) {
    Expr rest = expr;
    const std::string literal = take_literal(rest);
    if (rest == kEmpty) return literal_term(literal);
    if (pool_[expr].op == Op::bytes) return by_characters(expr);
    return name_once(expr_names_, expr, "text", [this, expr] { return expr_body(expr); });
  }

  std::string expr_body(Expr expr) {
    if (const std::string literal = take_literal(expr); !literal.empty()) {
      return literal_term(literal) + " " + expr_name(expr);
    }
    const ExprNode node = pool_[expr];
    if (node.op == Op::repeat) return repeat_term(expr_name(node.a), node.b, node.c);
    if (node.op == Op::concat && !starts_inside_character(node.a)) {
      const std::string head = expr_name(node.a);
      return head + " " + expr_name(node.b);
    }
    if (node.op != Op::either || is_one_character(expr)) return by_characters(expr);
    std::string body;
    for (const Expr member : pool_.members(node)) {
      if (automaton_.alive(member)) append_term(body, " | ", expr_name(member));
    }
    return body;
  }

  bool starts_inside_character(Expr head) {
    return pool_[head].op == Op::bytes && !pool_.byte_set(pool_[head]).ascii();
  }

  bool is_one_character(Expr expr) {
    return pool_[expr].finite && !automaton_.first_bytes(expr).ascii();
  }

  /// One step of the automaton, in characters.
  std::string by_characters(Expr state) {
    std::map<Expr, std::vector<CharRange>> by_successor;
    automaton_.first_bytes(state).for_each([&](std::uint8_t lead) {
      const int size = utf8_tail(lead).size;
      const char32_t base = (size == 0 ? lead : lead & (0x3f >> size)) << 6 * size;
      for (const auto& [range, next] : edges(automaton_.step(state, lead), size)) {
        by_successor[next].push_back({base + range.first, base + range.last});
      }
    });
    std::string body = pool_.nullable(state) ? "\"\"" : "";
    for (auto& [next, ranges] : by_successor) {
      const std::string chars = class_term(CharSet(std::move(ranges)));
      append_term(body, " | ", next == kEmpty ? chars : chars + " " + expr_name(next));
    }
    return body;
  }

  /// Where `size` continuation bytes lead.
  const Edges& edges(Expr state, int size) {
    const auto [known, added] = edges_.try_emplace({state, size});
    Edges& result = known->second;
    if (!added || state == kNothing) return result;
    pool_.budget().spend(64);
    if (size == 0) result.push_back({{0, 0}, state});
    for (char32_t bits = 0; size > 0 && bits < 64; ++bits) {
      const char32_t base = bits << 6 * (size - 1);
      for (const auto& [range, next] : edges(automaton_.step(state, 0x80 + bits), size - 1)) {
        const bool joins = !result.empty() && result.back().second == next &&
                           result.back().first.last + 1 == base + range.first;
        if (!joins) result.push_back({{base + range.first, 0}, next});
        result.back().first.last = base + range.last;
      }
    }
    return result;
  }

  const Grammar& grammar_;
  Expressions& pool_;
  Automaton automaton_;
  std::map<std::pair<NodeId, Progress>, std::string> node_names_;
  std::map<Expr, std::string> expr_names_;
  std::map<std::pair<Expr, int>, Edges> edges_;
  std::deque<std::pair<std::string, std::function<std::string()>>> pending_;
};

}  // namespace

std::string write_gbnf(Grammar& grammar) { return GbnfWriter(grammar).write(); }

}  // namespace lockstep::grammar
