// Token probabilities as JSON, in the form that llama-server and OpenAI's chat share.
#pragma once

#include <span>
#include <vector>

#include "base/json.h"
#include "base/lazy_text.h"
#include "lockstep/result.h"
#include "lockstep/tokenizer.h"

namespace lockstep::protocol {

/// A list with an item for each position. With `post_sampling` the values are named `prob` rather
/// than `logprob`. A probability takes 8 bytes until it is read, and about 100 as text.
LazyText probabilities_text(std::vector<TokenProbabilities> positions, Tokenizer tokenizer,
                            bool post_sampling = false);

/// The same as a value, in which a probability takes about 1,000 bytes. Use it for a few positions.
Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling = false);

}  // namespace lockstep::protocol
