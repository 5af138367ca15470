// The parser's steps in a grammar that has Lark's lexemes. llguidance splits a text into those in
// just one way, where GBNF allows every way:
//
// - A lexeme ends only where none of the lexemes that started with it can take the next character.
//   The lexer never goes back to an earlier match.
// - A lazy lexeme ends at its first match, and all that started with it are dropped.
// - Text that %ignore matches is ignored, even if a terminal matches it too.
//
// Whether a lexeme has ended thus depends on the next character. So the threads that would follow
// it are started at once, as in any grammar, but they `yield`: they are dropped if a lexeme that
// was under way takes that character. The unit is a character and not a byte because, inside a JSON
// string, a line's text and the newline after it can both go on with a backslash.

#include <algorithm>

#include "grammar/parser/parser.h"

namespace lockstep::grammar {

Position Parser::step_greedily(Position from, std::uint8_t byte) {
  Automaton& automaton = lexer_.automaton();
  moved_.clear();
  for (Thread thread : threads(from)) {
    thread.state = automaton.step(thread.state, byte);
    if (thread.state != kNothing) moved_.push_back(thread);
  }
  const auto contested = [&] { return std::ranges::any_of(moved_, &Thread::holds_on); };
  Expr character = kEmpty;  // What remains of the one that decides between the two kinds.
  const auto yielding = std::ranges::find_if(moved_, &Thread::yields);
  if (yielding != moved_.end() && !contested()) {
    for (Thread& thread : moved_) thread.yields = false;
  } else if (yielding != moved_.end()) {
    character = positions_[from].character;
    if (character == kEmpty) character = imported(grammar_.scopes[yielding->scope].character);
    character = automaton.step(character, byte);
    if (character == kNothing) character = kEmpty;
    if (character == kEmpty) std::erase_if(moved_, [](Thread thread) { return thread.yields; });
  }
  end_lexemes();
  if (character != kEmpty) moved_.push_back({kCharacter, character});
  return intern(moved_);
}

/// Adds to moved_ the threads that follow those of it that can end here.
void Parser::end_lexemes() {
  std::vector<Thread> matched;
  for (const Thread& thread : moved_) {
    if (lexer_.expressions().nullable(thread.state)) matched.push_back(thread);
  }
  const auto has_matched = [&](Lexing lexing) {
    return std::ranges::find(matched, lexing, &Thread::lexing) != matched.end();
  };
  const Lexing winner = has_matched(Lexing::lazy)      ? Lexing::lazy
                        : has_matched(Lexing::ignored) ? Lexing::ignored
                                                       : Lexing::greedy;
  std::erase_if(moved_, [&](Thread thread) {
    return thread.state == kEmpty || (winner == Lexing::lazy && is_greedy(thread.lexing));
  });
  const bool contested = std::ranges::any_of(moved_, &Thread::holds_on);

  for (const Lexing lexing : {Lexing::free, Lexing::embedded, winner}) {
    const bool yields = contested && is_greedy(lexing);
    ended_.clear();
    for (const Thread& thread : matched) {
      if (thread.lexing != lexing) continue;
      if (lexing != Lexing::ignored) {
        ended_.push_back(thread.then);
        continue;
      }
      const Gap gap = grammar_.scopes[thread.scope].ignores_once ? Gap::spent : Gap::inside;
      start_threads(thread.then, gap, yields, moved_);
    }
    if (ended_.empty()) continue;
    sort_unique(ended_);
    start_threads(chart_.close(ended_), lexing == Lexing::free ? Gap::outside : Gap::inside, yields,
                  moved_);
  }
}

}  // namespace lockstep::grammar
