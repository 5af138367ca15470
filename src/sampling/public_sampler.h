// Makes the public Sampler, for callers who get logits themselves.

#pragma once

#include <memory>
#include <span>

#include "lockstep/constraint.h"
#include "lockstep/sampler.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

/// Validates `params` and pins its seed. `constraint` is null or made for `params`.
lockstep::Sampler make_public_sampler(Params params, const tokenizer::Tokenizer& tokenizer,
                                      std::span<const Token> prompt,
                                      std::unique_ptr<Constraint> constraint);

}  // namespace lockstep::sampling
