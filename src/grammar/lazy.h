#pragma once

#include <memory>
#include <span>

#include "grammar/parser/matcher.h"
#include "lockstep/params.h"

namespace lockstep::grammar {

/// Leaves the output free until a trigger fires, and holds it to `matcher` from the trigger on.
/// `preserved` is ascending.
std::unique_ptr<Constraint> make_lazy(Matcher matcher, std::span<const GrammarTrigger> triggers,
                                      std::span<const Token> preserved);

}  // namespace lockstep::grammar
