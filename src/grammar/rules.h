// The context-free grammar that every notation compiles to, and the ways to advance through a node.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "grammar/lexer/automaton.h"
#include "grammar/lexer/speller.h"
#include "lockstep/token.h"

namespace lockstep::grammar {

using NodeId = std::uint32_t;

constexpr NodeId kNever = 0;   ///< Matches nothing.
constexpr NodeId kNoText = 1;  ///< Matches the empty text.

/// The most members that can come in any order.
constexpr std::size_t kMaxUnordered = 64;

enum class NodeKind : std::uint8_t {
  lexeme,       ///< A string of `expr`.
  token,        ///< The token `token`.
  other_token,  ///< Any token but that one.
  sequence,
  choice,
  repeat,   ///< The one child, from `min` to `max` times.
  members,  ///< From `min` to `max` of `members`, with the one child between each two.
};

/// How a terminal competes with others for the text. parser/greedy.cpp has the rules.
enum class Lexing : std::uint8_t {
  free,      ///< It may end wherever it matches, as in GBNF and schemas.
  embedded,  ///< The same, in a schema within a Lark grammar.
  greedy,    ///< One of Lark's, which goes on while it can.
  lazy,      ///< One of Lark's, which ends at its first match.
  ignored,   ///< The text that a Scope ignores. No node has this.
};

constexpr bool is_greedy(Lexing lexing) { return lexing >= Lexing::greedy; }

/// What the terminals of one Lark grammar share.
struct Scope {
  Expr character = kNothing;  ///< The spellings of any one character.
  Expr ignored = kNothing;    ///< May come wherever one of the terminals may come.
  bool ignores_once = false;  ///< Only one match of it may come in each gap.
  bool ignores_at_start = false;
};
using ScopeId = std::uint16_t;

struct Member {
  NodeId node = kNever;
  bool required = false;
  bool repeats = false;             ///< May come many times, but counts once towards `min`.
  bool recurs = false;              ///< In any order: may come again, and is then not counted.
  std::uint32_t required_from = 0;  ///< Required members from this one on. Set by prune().
};

struct Node {
  NodeKind kind = NodeKind::choice;
  bool nullable = false;   ///< Matches the empty text. Set by prune().
  bool any_order = false;  ///< For members, if none is required or there are no counts.
  Lexing lexing = Lexing::free;
  ScopeId scope = 0;  ///< Unless `lexing` is free.
  Expr expr = kNothing;
  Token token = -1;
  std::uint32_t min = 0, max = kUnbounded;
  std::vector<NodeId> children;
  std::vector<Member> members;
};

/// Its terminals are lexemes and tokens.
struct Grammar {
  Expressions expressions;
  std::vector<Node> nodes;
  NodeId root = kNever;
  std::vector<Token> named_tokens;  ///< Those of token nodes, ascending. No lexeme matches them.
  std::vector<Scope> scopes;        ///< One for each Lark grammar in it.
  bool has_lazy_lexemes = false;    ///< Set by prune().
};

/// Adds nodes to a grammar.
class Rules {
 public:
  explicit Rules(Grammar& grammar);

  Expressions& expressions() { return grammar_.expressions; }
  Automaton& automaton() { return automaton_; }
  Speller& speller(Quoting quoting) { return spellers_[static_cast<std::size_t>(quoting)]; }

  NodeId add(Node node);
  NodeId lexeme(Expr expr);
  NodeId literal(std::string_view text) { return lexeme(expressions().literal(text)); }
  NodeId sequence(std::vector<NodeId> parts);
  NodeId choice(std::vector<NodeId> options);
  NodeId repeat(NodeId body, std::uint32_t min, std::uint32_t max);
  NodeId optional(NodeId body) { return repeat(body, 0, 1); }

  ScopeId add_scope(const Scope& scope);

  /// The id that the next node gets.
  NodeId size() const { return static_cast<NodeId>(grammar_.nodes.size()); }

  /// A node that can be referred to now and defined later.
  NodeId declare() { return add({}); }
  void define(NodeId declared, NodeId body) { grammar_.nodes[declared].children = {body}; }

  /// Adding a node invalidates the reference.
  Node& operator[](NodeId node) { return grammar_.nodes[node]; }

 private:
  Grammar& grammar_;
  Automaton automaton_;
  std::array<Speller, 4> spellers_;
};

/// How much of a node has been matched. Counts are kept here, so that repeats are never unrolled.
struct Progress {
  std::uint64_t place = 0;  ///< The next child or member; in any order, a bit for each one taken.
  std::uint32_t count = 0;  ///< Repetitions or members so far, capped once more cannot matter.
  bool separated = false;   ///< A member must come next.

  auto operator<=>(const Progress&) const = default;
};

/// One way to go on: match `child`, and then be at `next`, or be finished if the move is `last`.
struct Move {
  NodeId child = kNoText;
  Progress next;
  bool last = false;
};

/// Sets `moves` to the ways on from `at` in a pruned non-terminal. None of them is a dead end.
void list_moves(const Node& node, const Progress& at, std::vector<Move>& moves);

/// Finishes a grammar. It removes every option that can never be completed, so that no prefix is a
/// dead end, and fills in what the parser needs. Returns false if the root itself matches nothing.
bool prune(Grammar& grammar);

/// The pruned grammar whose root `read` adds. `notation` and `source_bytes` describe its text.
/// If it matches nothing, `explain` may throw a more telling error first.
std::unique_ptr<Grammar> compile_rules(std::string_view notation, std::size_t source_bytes,
                                       const std::function<NodeId(Rules&)>& read,
                                       const std::function<void()>& explain = {});

}  // namespace lockstep::grammar
