#pragma once

#include <span>

#include "grammar/rules.h"

namespace lockstep::grammar {

/// Joins the regular parts of the rules under `root` into lexemes. GBNF spells words character by
/// character, and a token that stays within one lexeme costs the parser nothing. The `sealed` nodes
/// have chosen their lexemes and are left alone.
void fold_lexemes(Rules& rules, NodeId root, std::span<const NodeId> sealed);

}  // namespace lockstep::grammar
