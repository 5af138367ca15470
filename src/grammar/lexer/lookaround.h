// Builds the whole deterministic automaton of a pattern, for the assertions that no expression can
// state: lookbehind, and lookahead inside a long repeat.
//
// The pattern first becomes a nondeterministic automaton, with its counts unrolled. What the rest
// of the text must be is then a Boolean condition, whose variables say "it matches from this
// place": alternatives give an `or`, and a lookahead gives an `and` or an `and not`. Reading a
// character replaces each variable by the condition that follows it. Conditions are binary decision
// diagrams, so equal ones get one id and the states are finite. Each lookbehind is an automaton
// that runs along from the start of the text, and its live places are part of the state.
#pragma once

#include "grammar/lexer/pattern.h"
#include "grammar/lexer/pattern_reader.h"

namespace lockstep::grammar {

/// The spellings of the texts that `root` accepts. Too large an automaton is limit_exceeded.
Expr determinise_pattern(const PatternNode& root, Anchoring anchoring, Speller& speller);

}  // namespace lockstep::grammar
