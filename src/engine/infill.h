#pragma once

#include <vector>

#include "lockstep/infill.h"
#include "lockstep/token.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

/// The prompt that asks for the middle. A vocabulary without the tokens for it is `unsupported`.
std::vector<Token> infill_prompt(const tokenizer::Tokenizer& tokenizer, const Infill& infill,
                                 tokenizer::TokenBudget* budget = nullptr);

}  // namespace lockstep::engine
