#pragma once

#include "base/json.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// Adds the condition that `schema` states, in any draft from 4 to 2020-12. A keyword with a
/// malformed value is an invalid_argument error, and one that has no clause is `unsupported`.
Term read_formula(const Json& schema, Formula& formula);

}  // namespace lockstep::grammar
