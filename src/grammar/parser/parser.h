#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/lexer/lexer.h"
#include "grammar/parser/chart.h"

namespace lockstep::grammar {

/// Everything that matters about a prefix of the output.
using Position = std::uint32_t;
constexpr Position kDeadEnd = 0;
constexpr Position kFinished = 1;  ///< Nothing but the end may follow.

/// One reading of a prefix: the rest of a lexeme, and the item that follows it.
struct Thread {
  Expr state;
  ItemId then;
  auto operator<=>(const Thread&) const = default;
};

/// A grammar as a deterministic automaton on bytes and tokens, built as it is used. Every way to
/// split the text into lexemes is followed, so the result is exactly the grammar's language.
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

  std::span<const Thread> threads(Position position) const { return places_[position].threads; }

  /// The token nodes that may come next.
  std::span<const Scan> token_scans(Position position) const { return places_[position].tokens; }

  bool can_end(Position position) const { return places_[position].can_end; }

  /// Covers every byte that step() accepts.
  ByteSet first_bytes(Position position);

  /// The chart's steps if all terminals under way at `position` ended at once. They measure how
  /// ambiguous the text so far is, and depend on that text alone.
  std::uint64_t ambiguity(Position position);

 private:
  /// Marks a Thread whose state is a token node, or the end of the text. Those sort last.
  static constexpr Expr kNotLexeme = Expr{1} << 31;

  struct Place {
    std::span<const Thread> threads;
    std::vector<Scan> tokens;
    bool can_end = false;
    bool first_known = false;
    ByteSet first;
    std::optional<std::uint64_t> ambiguity;
  };

  Position intern(std::vector<Thread>& threads);
  Position advance();
  Position make_step(Position from, std::uint8_t byte);

  const Grammar& grammar_;
  Lexer& lexer_;
  Budget& budget_;
  Chart chart_;
  IdMap imported_;  // The grammar's expressions in the lexer's pool.
  ListInterner<Thread> lists_;
  std::vector<Place> places_;
  std::vector<Position> set_positions_;
  IdMap steps_;

  // Scratch: the threads that go on, the items whose terminal has ended, and a new set's threads.
  std::vector<Thread> moved_;
  std::vector<ItemId> ended_;
  std::vector<Thread> started_;
};

}  // namespace lockstep::grammar
