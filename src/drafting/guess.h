#pragma once

#include "lockstep/params.h"
#include "lockstep/token.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::drafting {

/// One token of a draft.
struct Guess {
  Token token = 0;
  float confidence = 0;  // its source's own figure for the chance that it is right
  float reach = 0;       // the calibrated chance that it and all before it are right
};

/// A draft stops before an end token, since nothing would read the row after it.
inline bool may_draft(const Guess& guess, const Params& params,
                      const tokenizer::Tokenizer& tokenizer) {
  return guess.confidence >= params.speculative_p_min && !tokenizer.is_end(guess.token);
}

}  // namespace lockstep::drafting
