#pragma once

#include <span>

#include "base/json.h"
#include "lockstep/result.h"
#include "lockstep/tokenizer.h"

/// The parts of a /completion result that streams and other routes have too.
namespace lockstep::api {

Json timings_json(const Timings& timings, const DraftStatistics& draft = {});

Json progress_json(const PromptProgress& progress);

/// With `post_sampling` the values are named `prob` rather than `logprob`.
Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling = false);

}  // namespace lockstep::api
