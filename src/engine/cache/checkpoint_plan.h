#pragma once

#include <span>
#include <vector>

#include "engine/options.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

/// Where each run of special tokens, and of white space after them, ends. In ChatML that is the
/// position of a role's name, and so the last place before anything of that message can change.
std::vector<int> message_boundaries(const tokenizer::Tokenizer& tokenizer,
                                    std::span<const Token> prompt);

/// The lengths, ascending, at which to keep the state while reading `prompt` from `resume`.
/// `common` is where it parts from the most similar prompt in the cache.
std::vector<int> plan_checkpoints(const tokenizer::Tokenizer& tokenizer,
                                  std::span<const Token> prompt, int resume, int common,
                                  const CheckpointOptions& options);

}  // namespace lockstep::engine
