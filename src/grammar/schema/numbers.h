// Regular languages for the numbers that satisfy a bound, a constant or a `multipleOf`.
#pragma once

#include <algorithm>

#include "grammar/lexer/automaton.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// Numbers of digits before and after a number's point.
struct Digits {
  std::uint32_t whole = 0, fraction = 0;

  Digits at_least(Digits other) const {
    return {std::max(whole, other.whole), std::max(fraction, other.fraction)};
  }
};

/// Numbers that pass `test`, or that fail it if `negate` is set. An integer has no point, and each
/// still passes when it is read as a double. They have no exponent, unless `exponents` allows one
/// on those that are too large or too small for 20 digits.
Expr tested_numbers(Expressions& pool, const NumberTest& test, bool negate, bool exponents);

/// The digits that it takes to write a number that only just passes, or only just fails, `test`.
Digits needed_digits(const NumberTest& test, bool negate);

/// Every JSON number, however long.
Expr any_number(Expressions& pool);

/// Those of `numbers` that have at most so many digits; the limit is raised if none has. kAnything
/// stands for all numbers that are finite as doubles.
Expr short_numbers(Expressions& pool, Automaton& automaton, Expr numbers, Digits most);

}  // namespace lockstep::grammar
