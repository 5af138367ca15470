#pragma once

#include <optional>

#include "sampling/candidates.h"
#include "tokenizer/tokenizer.h"

/// llama.cpp's stage for editors, which ends a suggestion as soon as the model is unsure of it.
namespace lockstep::sampling {

/// The token that ends a suggestion, if it is a candidate. Ask before any stage has run, so that
/// only a constraint or a bias can have removed it.
std::optional<Token> allowed_infill_end(const Candidates& candidates,
                                        const tokenizer::Tokenizer& tokenizer);

/// Keeps the end tokens if they are likely, and else the likely texts beside them. Where no text is
/// likely it leaves `end` alone, even if an earlier stage dropped it; without `end`, the best text.
void keep_for_infill(Candidates& candidates, const tokenizer::Tokenizer& tokenizer,
                     std::optional<Token> end);

}  // namespace lockstep::sampling
