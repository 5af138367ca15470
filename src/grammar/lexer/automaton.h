// A deterministic automaton on bytes that is built as it is used. A state is the expression for
// what may still follow, and a transition is its Brzozowski derivative.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/lexer/expressions.h"

namespace lockstep::grammar {

/// The most states that are searched to learn whether an intersection has a string.
constexpr std::size_t kMaxSearchStates = 200'000;

class Automaton {
 public:
  /// The transitions of one state. Bytes of one class have one successor.
  struct Row {
    const std::uint8_t* classes = nullptr;  ///< [256]
    Expr* successors = nullptr;             ///< [classes]; kAbsent until step() has been asked.
  };

  explicit Automaton(Expressions& expressions);

  /// The state after `byte`, or kNothing if no string of `state` starts with it.
  Expr step(Expr state, std::uint8_t byte) {
    const Row transitions = row(state);
    Expr& successor = transitions.successors[transitions.classes[byte]];
    if (successor == kAbsent) successor = live_derivative(state, byte);
    return successor;
  }

  Row row(Expr state) {
    if (state < states_.size() && states_[state].steps.successors) return states_[state].steps;
    return make_row(state);
  }

  /// Covers every byte that step() accepts.
  ByteSet first_bytes(Expr state) { return alphabet(state).first; }

  /// Whether the language has any string.
  bool alive(Expr expr);
  bool matches(Expr expr, std::string_view text);

  /// Every string of the language, if it is known to have no more than `max_count`.
  std::optional<std::vector<std::string>> strings(Expr expr, std::size_t max_count);

 private:
  enum class Life : std::uint8_t { unknown, alive, dead };

  /// The bytes that an expression can start with, and the classes of bytes that it treats alike.
  struct Alphabet {
    ByteSet first;
    std::uint32_t partition = kAbsent;
  };

  struct State {
    Row steps;
    Expr* derivatives = nullptr;  // Like `steps`, but with dead successors kept.
    std::uint32_t alphabet = kAbsent;
    Life life = Life::unknown;
  };

  State& state_of(Expr expr);
  Row make_row(Expr state);
  Row derivative_row(Expr expr);

  Alphabet alphabet(Expr expr);
  Alphabet make_alphabet(Expr expr);
  std::uint32_t partition_by(const ByteSet& set);
  std::uint32_t refine(std::uint32_t left, std::uint32_t right);

  Expr live_derivative(Expr state, std::uint8_t byte);
  Expr derive(Expr expr, std::uint8_t byte);
  Expr make_derivative(Expr expr, std::uint8_t byte);
  Expr derive_multiple(Multiple state, std::uint8_t byte);

  bool search(Expr start);

  Expressions& expressions_;
  Arena arena_;
  std::vector<State> states_;
  std::vector<Alphabet> alphabets_;
  // [256] class numbers in order of first use, then [classes] the first byte of each class.
  ListInterner<std::uint8_t> partitions_;
  IdMap refinements_;
  std::vector<Expr> operands_;  // A stack shared by the levels of make_derivative().
};

}  // namespace lockstep::grammar
