// Writes the grammar that holds a model to its reply format.
#pragma once

#include <string>

#include "chat/reply/plan.h"
#include "lockstep/params.h"

namespace lockstep::chat {

/// GBNF for a whole reply: free thinking, then content or calls as the plan allows. The constraint
/// in `params`, if any, applies to the content.
///
/// It is in force from the first token rather than lazy, so no output can start a call that the
/// grammar then has to reject.
std::string reply_grammar(const ReplyPlan& plan, const Params& params);

}  // namespace lockstep::chat
