// The Earley parser. Chart builds the sets of items, and Parser joins them to the lexer's states,
// so that the whole grammar becomes a deterministic automaton that is built as it is used.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/lexer/lexer.h"
#include "grammar/rules.h"

namespace lockstep::grammar {

using ItemId = std::uint32_t;

/// A terminal that may come next, and the item that follows it.
struct Scan {
  NodeId terminal;
  ItemId then;
  auto operator<=>(const Scan&) const = default;
};

/// Earley sets, each made once. A set is named by the items that it grew from, and not by its
/// place in the text, so equal parser stacks get equal ids however they were reached.
class Chart {
 public:
  using SetId = std::uint32_t;

  /// Stands for a terminal in the sets where the whole grammar has been matched.
  static constexpr NodeId kEndOfText = kAbsent;

  Chart(const Grammar& grammar, Budget& budget);

  /// The item before the whole grammar.
  ItemId start();

  /// The set of all that follows from `kernel`.
  SetId close(std::span<const ItemId> kernel);

  std::span<const Scan> scans(SetId set) const { return sets_[set].scans; }

  /// The steps that closing the set took. They depend on its kernel alone, and on no cache.
  std::uint64_t steps(SetId set) const { return sets_[set].steps; }

 private:
  static constexpr NodeId kStart = kAbsent - 1;
  static constexpr NodeId kReturn = kAbsent;

  /// A partly matched node. When it ends, the items that called `callee` in the set `origin`
  /// advance. A node in last place inherits those two from its parent, so right recursion needs no
  /// stack.
  struct Item {
    NodeId node = kReturn;
    SetId origin = kAbsent;
    NodeId callee = kAbsent;
    Progress progress;
    bool operator==(const Item&) const = default;
  };

  struct Call {
    NodeId callee;
    ItemId then;
    auto operator<=>(const Call&) const = default;
  };

  struct Set {
    bool closed = false;
    std::span<const Scan> scans;
    std::span<const Call> calls;  // Sorted.
    std::uint64_t steps = 0;
  };

  ItemId intern(const Item& item);
  std::span<const Call> callers(const Item& item) const;
  std::span<const ItemId> without_returns(std::span<const ItemId> kernel);
  void reach(ItemId item);
  void finish(const Item& item, SetId set);
  void take(const Item& item, const Move& move, SetId set);

  const Grammar& grammar_;
  Budget& budget_;
  Arena arena_;
  std::vector<Item> items_;
  IdTable item_ids_;
  ListInterner<ItemId> kernels_;
  std::vector<Set> sets_;

  // Scratch for close().
  std::uint64_t round_ = 0;
  std::uint64_t steps_ = 0;
  std::vector<std::uint64_t> reached_in_;  // [items] the last round that reached each.
  std::vector<ItemId> resolved_;
  std::vector<ItemId> pending_;
  std::vector<Move> moves_;
  std::vector<Scan> scans_;
  std::vector<Call> calls_;
};

/// The id of a parser state. Prefixes with the same id allow the same continuations.
using Position = std::uint32_t;
constexpr Position kDeadEnd = 0;
constexpr Position kFinished = 1;  ///< Nothing but the end may follow.

/// One reading of a prefix: the rest of a lexeme, and the item that follows it.
struct Thread {
  Expr state;
  ItemId then;  ///< For ignored text, the Earley set to come back to.
  Lexing lexing = Lexing::free;
  bool yields = false;  ///< It counts only if no thread that holds on takes the next character.
  ScopeId scope = 0;

  bool holds_on() const { return is_greedy(lexing) && !yields; }
  auto operator<=>(const Thread&) const = default;
};

/// Every way to split the text into lexemes is followed, so it accepts exactly the grammar's
/// language. Lark's lexemes are the exception: see greedy.cpp.
class Parser {
 public:
  Parser(const Grammar& grammar, Lexer& lexer);

  Position start() { return after(std::array{chart_.start()}); }

  /// The position just after terminals that lead to `items`, which ascend.
  Position after(std::span<const ItemId> items);

  Position step(Position from, std::uint8_t byte);
  Position step(Position from, std::string_view bytes);

  /// Through the token nodes that match `token`, and through `text` too unless it is empty.
  Position step_token(Position from, Token token, std::string_view text);

  std::span<const Thread> threads(Position position) const { return positions_[position].threads; }

  /// The token nodes that may come next.
  std::span<const Scan> token_scans(Position position) const { return positions_[position].tokens; }

  bool can_end(Position position) const { return positions_[position].can_end; }

  /// Covers every byte that step() accepts.
  ByteSet first_bytes(Position position);

  /// The chart's steps if all terminals under way at `position` ended at once. They measure how
  /// ambiguous the text so far is, and depend on that text alone.
  std::uint64_t ambiguity(Position position);

 private:
  /// Marks a Thread whose state is a token node, or the end of the text. Those sort last.
  static constexpr Expr kNotLexeme = Expr{1} << 31;
  /// The state of a Thread that only carries PositionData::character, in its `then`.
  static constexpr Expr kCharacter = Chart::kEndOfText - 1;

  /// Where a set of terminals starts, which decides whether ignored text may come first.
  enum class Gap : std::uint8_t {
    outside,  ///< Not after a terminal of a Lark grammar.
    inside,
    spent,  ///< After ignored text that may not be repeated.
  };

  struct PositionData {
    std::span<const Thread> threads;
    std::vector<Scan> tokens;
    Expr character = kEmpty;  ///< The rest of the one that the threads which yield wait for.
    bool can_end = false;
    bool first_known = false;
    ByteSet first;
    std::optional<std::uint64_t> ambiguity;
  };

  Position intern(std::vector<Thread>& threads);
  Expr imported(Expr expr);
  void start_threads(Chart::SetId set, Gap gap, bool yields, std::vector<Thread>& threads);
  Position advance();
  Position make_step(Position from, std::uint8_t byte);
  Position step_greedily(Position from, std::uint8_t byte);
  void end_lexemes();

  const Grammar& grammar_;
  Lexer& lexer_;
  Budget& budget_;
  Chart chart_;
  IdMap imported_;  // The grammar's expressions in the lexer's pool.
  ListInterner<Thread> lists_;
  std::vector<PositionData> positions_;
  std::vector<Position> set_positions_;
  IdMap steps_;

  // Scratch: the threads that go on, the items whose terminal has ended, and a new set's threads.
  std::vector<Thread> moved_;
  std::vector<ItemId> ended_;
  std::vector<Thread> started_;
};

}  // namespace lockstep::grammar
