#pragma once

#include <vector>

#include "lockstep/infill.h"
#include "lockstep/token.h"
#include "text/tokenizer.h"

namespace lockstep::engine {

/// The prompt that asks for the middle. A vocabulary without the tokens for it is `unsupported`.
std::vector<Token> infill_prompt(const text::Tokenizer& tokenizer, const Infill& infill,
                                 text::TokenBudget* budget = nullptr);

}  // namespace lockstep::engine
