// Writes a compiled schema as plain GBNF, which llama.cpp reads too.
#pragma once

#include <string>

#include "grammar/rules.h"

namespace lockstep::grammar {

/// Plain GBNF for a pruned grammar of UTF-8 text that has no token nodes. GBNF has no intersection
/// and no counter, so those are written out state by state, up to a limit.
std::string write_gbnf(Grammar& grammar);

}  // namespace lockstep::grammar
