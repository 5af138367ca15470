#pragma once

#include "grammar/rules.h"

namespace lockstep::grammar {

/// Rewrites a rule that is recursive at both ends, such as `e ::= e "+" e | "-" e | n`, as a repeat
/// that matches the same texts. Any other rule is left as it is.
void flatten_operators(Rules& rules, NodeId rule);

}  // namespace lockstep::grammar
