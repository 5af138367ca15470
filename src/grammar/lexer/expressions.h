// Regular expressions over bytes, with intersection, complement and counted repeats.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/lexer/char_set.h"
#include "grammar/tables.h"

namespace lockstep::grammar {

/// A regular language of byte strings, as an index into an Expressions pool.
using Expr = std::uint32_t;

constexpr Expr kNothing = 0;   ///< No string.
constexpr Expr kEmpty = 1;     ///< The empty string.
constexpr Expr kAnything = 2;  ///< Every string of bytes.

/// Functions on expressions recurse no deeper than this.
constexpr int kMaxExprHeight = 1024;

enum class Op : std::uint8_t {
  nothing,
  empty,
  bytes,       ///< One byte of the set `a`.
  concat,      ///< `a`, then `b`.
  either,      ///< The union of the list `a`.
  both,        ///< The intersection of the list `a`.
  complement,  ///< Every string that `a` lacks.
  repeat,      ///< `a`, from `b` to `c` times.
  multiple,    ///< The rest of a decimal number; see Multiple.
  graph,       ///< The strings that the graph `a` accepts from its state `b`.
};

/// A state of an automaton that is given whole, because no short expression has its language.
struct GraphState {
  struct Edge {
    Expr label;  ///< Plain, and without the empty string.
    std::uint32_t target;
  };

  bool accepts = false;
  std::vector<Edge> edges;
};

/// How far a number has got towards being a multiple of `modulus` / 10^`places`.
struct Multiple {
  std::uint32_t modulus = 1;
  std::uint32_t remainder = 0;  ///< Of the digits so far.
  std::uint32_t places = 0;     ///< Digits after the point that still count; later ones are zeros.
  bool after_point = false;
};

struct ExprNode {
  Op op = Op::nothing;
  bool nullable = false;  ///< Has the empty string.
  bool plain = true;      ///< Made without `both`, `complement` or `multiple`, so not empty.
  bool finite = true;     ///< Known to have finitely many strings.
  std::uint32_t height = 0;
  std::uint32_t shortest = 0;  ///< No string has fewer bytes.
  std::uint32_t a = 0, b = 0, c = 0;

  Multiple multiple() const { return {a, b, c / 2, c % 2 != 0}; }
};

/// A pool in which equal expressions get one id. That is what lets their derivatives serve as the
/// states of an automaton.
class Expressions {
 public:
  Expressions();

  Expr byte(std::uint8_t value);
  Expr bytes(const ByteSet& set);
  Expr literal(std::string_view text, Expr then = kEmpty);
  Expr concat(Expr head, Expr tail);
  Expr sequence(std::initializer_list<Expr> parts);
  Expr either(std::span<const Expr> members);
  Expr either(std::initializer_list<Expr> members) { return either(std::span(members)); }
  Expr both(std::span<const Expr> members);
  Expr both(std::initializer_list<Expr> members) { return both(std::span(members)); }
  Expr complement(Expr expr);
  Expr repeat(Expr expr, std::uint32_t min, std::uint32_t max);
  Expr star(Expr expr) { return repeat(expr, 0, kUnbounded); }
  Expr optional(Expr expr) { return either({kEmpty, expr}); }
  Expr multiple(const Multiple& state);

  /// Returns the id that graph() takes.
  std::uint32_t add_graph(std::span<const GraphState> states);
  Expr graph(std::uint32_t id, std::uint32_t state);

  /// The language of a `graph` node, as the union of its edges.
  Expr unfold(const ExprNode& node);

  /// The same language as `expr` of another pool. `copies` remembers the parts already made.
  Expr import(const Expressions& other, Expr expr, IdMap& copies);

  /// By value, because making an expression moves the nodes.
  ExprNode operator[](Expr expr) const { return nodes_[expr]; }
  bool nullable(Expr expr) const { return nodes_[expr].nullable; }
  std::span<const Expr> members(const ExprNode& node) const { return lists_[node.a]; }
  const ByteSet& byte_set(const ExprNode& node) const { return byte_sets_[node.a].front(); }
  std::size_t size() const { return nodes_.size(); }

  /// Shared with everything that is built on this pool.
  Budget& budget() { return budget_; }
  std::size_t memory_bytes() const { return budget_.bytes(); }

 private:
  Expr intern(const ExprNode& node);
  void flatten(Op op, std::span<const Expr> members, Expr identity);
  Expr intern_flattened(Op op);
  void merge_byte_sets();
  Expr import_graph(const Expressions& other, const ExprNode& node, IdMap& copies);

  Budget budget_;
  std::vector<ExprNode> nodes_;
  IdTable table_;
  ListInterner<Expr> lists_{budget_};
  ListInterner<ByteSet> byte_sets_{budget_};
  ListInterner<std::uint32_t> graphs_{budget_};  // Each is a PackedGraph.
  std::array<Expr, 256> single_bytes_{};
  std::vector<Expr> flattened_;
};

}  // namespace lockstep::grammar
