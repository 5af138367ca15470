// Rewrites GBNF rules so that they match the same texts at a lower cost.
#pragma once

#include <span>

#include "grammar/rules.h"

namespace lockstep::grammar {

/// A rule such as `e ::= e "+" e | n` can bracket a sum in every possible way, and an Earley parser
/// follows them all, so the n-th operand takes n squared steps. This replaces
///
///   e ::= e infix e | e postfix | prefix e | operand
///
/// by a rule that reads each text in one way:
///
///   e ::= term (infix term | postfix)*        term ::= prefix* operand
///
/// The two match the same texts even if the four parts use `e` themselves. It also handles `e ::= t
/// (infix e)*` and `e ::= n | e (infix e)+`. Any other rule is left as it is.
void flatten_operators(Rules& rules, NodeId rule);

/// Joins the regular parts of the rules under `root` into lexemes. GBNF spells words character by
/// character, and a token that stays within one lexeme costs the parser nothing. The `sealed` nodes
/// have chosen their lexemes and are left alone.
void fold_lexemes(Rules& rules, NodeId root, std::span<const NodeId> sealed);

}  // namespace lockstep::grammar
