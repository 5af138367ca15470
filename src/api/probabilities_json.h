#pragma once

#include <span>

#include "base/json.h"
#include "lockstep/result.h"
#include "lockstep/tokenizer.h"

namespace lockstep::api {

/// With `post_sampling` the values are named `prob` rather than `logprob`.
Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling = false);

}  // namespace lockstep::api
