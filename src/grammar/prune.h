#pragma once

#include "grammar/rules.h"

namespace lockstep::grammar {

/// Finishes a grammar. It removes every option that can never be completed, so that no prefix is a
/// dead end, and fills in what the parser needs. Returns false if the root itself matches nothing.
bool prune(Grammar& grammar);

}  // namespace lockstep::grammar
