// Builds the prompt for fill-in-the-middle completion.
#pragma once

#include <vector>

#include "lockstep/infill.h"
#include "lockstep/token.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

/// A vocabulary without fill-in-the-middle tokens is an `unsupported` error.
std::vector<Token> infill_prompt(const tokenizer::Tokenizer& tokenizer, const Infill& infill,
                                 tokenizer::TokenBudget* budget = nullptr);

}  // namespace lockstep::engine
