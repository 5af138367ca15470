#pragma once

#include "grammar/lexer/expressions.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// Every JSON number.
Expr any_number(Expressions& pool);

/// Numbers that pass `test`, or that fail it if `negate` is set. They have no exponent, an integer
/// has no point, and each still does so when it is read as a double.
Expr tested_numbers(Expressions& pool, const NumberTest& test, bool negate);

}  // namespace lockstep::grammar
