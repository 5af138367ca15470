// Makes the public Sampler, for callers who get logits themselves.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/constraint.h"
#include "lockstep/sampler.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

/// Validates `params` and pins its seed. `constraint` is null or made for `params`.
lockstep::Sampler make_public_sampler(Params params, const tokenizer::Tokenizer& tokenizer,
                                      std::span<const Token> prompt,
                                      std::unique_ptr<Constraint> constraint);

class Workspace;

/// The most likely of the workspace's candidates, in descending order.
std::vector<Candidate> list_candidates(Workspace& workspace, std::size_t max_count);

}  // namespace lockstep::sampling
